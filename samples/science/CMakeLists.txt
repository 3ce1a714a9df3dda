# Short programs of scientific and higher-order work. Each runs sharded and checks a known answer.

foreach(name pinn force_field maml wgan_gp moe diffusion_surrogate vmc burgers)
  shardgrad_add_sample(${name} ${name}.cpp)
endforeach()

shardgrad_add_sample(hessian_spectrum hessian_spectrum.cpp)
target_link_libraries(hessian_spectrum PRIVATE samples_trainer)

if(TARGET shardgrad_models)
  shardgrad_add_sample(attribution attribution.cpp)
  target_link_libraries(attribution PRIVATE shardgrad::models)
endif()
