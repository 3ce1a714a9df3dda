# Short programs that need gradients of gradients. Each runs sharded and checks a known answer.

foreach(name pinn force_field maml hessian_spectrum wgan_gp moe)
  shardgrad_add_sample(${name} ${name}.cpp)
endforeach()

# Eigen only solves the small dense problem that Lanczos is checked against.
target_include_directories(hessian_spectrum SYSTEM PRIVATE ${SHARDGRAD_EIGEN_INCLUDE})
target_compile_options(hessian_spectrum PRIVATE -O0)
