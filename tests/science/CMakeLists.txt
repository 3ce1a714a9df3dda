# Each of these samples checks its own answer, and fails if it is wrong.

if(NOT SHARDGRAD_BUILD_SAMPLES)
  return()
endif()

foreach(name pinn force_field maml hessian_spectrum wgan_gp moe diffusion_surrogate vmc burgers)
  shardgrad_add_mpi_test(science_${name} 2 $<TARGET_FILE:${name}>)
endforeach()

# A check that cannot fail would prove nothing.
set(fails ${SHARDGRAD_EXPECT_FAILURE} "error is above" -- ${SHARDGRAD_MPIRUN} -n 2)
add_test(NAME science_pinn_untrained COMMAND ${fails} $<TARGET_FILE:pinn> --adam-steps 1 --lbfgs-steps 0)
add_test(NAME science_vmc_untrained COMMAND ${fails} $<TARGET_FILE:vmc> --steps 1)

if(TARGET attribution)
  shardgrad_add_mpi_test(science_attribution 2 $<TARGET_FILE:attribution>
                         --model ${PROJECT_SOURCE_DIR}/tests/samples/fixtures/gpt2)
endif()
