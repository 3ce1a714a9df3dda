# Short programs of scientific and higher-order work. Each runs sharded and checks a known answer.

foreach(name pinn force_field maml wgan_gp moe diffusion_surrogate vmc)
  shardgrad_add_sample(${name} ${name}.cpp)
endforeach()

shardgrad_add_sample(hessian_spectrum hessian_spectrum.cpp lanczos.cpp model_spectrum.cpp)
target_link_libraries(hessian_spectrum PRIVATE samples_corpus)
# Eigen only solves small dense problems, and is slow to optimise.
target_include_directories(hessian_spectrum SYSTEM PRIVATE ${SHARDGRAD_EIGEN_INCLUDE})
target_compile_options(hessian_spectrum PRIVATE -O0)
