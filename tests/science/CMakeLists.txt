# Each of these samples checks its own answer, and fails if it is wrong.

if(NOT SHARDGRAD_BUILD_SAMPLES)
  return()
endif()

foreach(name pinn force_field maml hessian_spectrum wgan_gp moe diffusion_surrogate vmc)
  shardgrad_add_mpi_test(science_${name} 2 $<TARGET_FILE:${name}>)
endforeach()

# A check that cannot fail would prove nothing.
shardgrad_add_mpi_test(science_pinn_untrained 2 $<TARGET_FILE:pinn> --adam-steps 1 --lbfgs-steps 0)
shardgrad_add_mpi_test(science_vmc_untrained 2 $<TARGET_FILE:vmc> --steps 1)
set_tests_properties(science_pinn_untrained science_vmc_untrained
  PROPERTIES PASS_REGULAR_EXPRESSION "error is above")
