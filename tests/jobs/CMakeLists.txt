# Whole jobs: the sharding tests under other transports, and jobs that must fail.

# Between hosts MPI has no shared memory, and moves messages only while it is polled.
set(short_cases $<TARGET_FILE:test_sharding> "[ranks]~[long]~[.]")
shardgrad_add_mpi_test(sharding_over_tcp 3
  --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo ${short_cases})

# A limit that divides no buffer, so that every transfer is split as one beyond 2 GiB would be.
shardgrad_add_mpi_test(sharding_in_short_messages 3 -x SHARDGRAD_MESSAGE_BYTES=203 ${short_cases})
set_tests_properties(sharding_over_tcp sharding_in_short_messages PROPERTIES
  ENVIRONMENT SHARDGRAD_TEST_PROGRAMS=50)

shardgrad_add_mpi_test(teams_on_6 6 $<TARGET_FILE:test_sharding> "[teams]")

add_executable(failing_job failing_job.cpp)
target_link_libraries(failing_job PRIVATE shardgrad)
shardgrad_configure(failing_job)

# Runs ${job} on 3 ranks, and expects it to fail saying each of the other arguments.
function(shardgrad_add_failing_job how)
  add_test(NAME job_${how} COMMAND ${SHARDGRAD_EXPECT_FAILURE} "process " ${ARGN}
           -- ${SHARDGRAD_MPIRUN} -n 3 $<TARGET_FILE:${job}> ${how})
  set_tests_properties(job_${how} PROPERTIES
    TIMEOUT 90 LABELS mpi ENVIRONMENT SHARDGRAD_DEVICE=cpu)
endfunction()

set(job failing_job)
set(gather "waiting for a gather of 'weight'")
set(step "ranks 0, 2: optimizer step")
shardgrad_add_failing_job(uncaught "rank 1: uncaught exception: the data ran out" ${gather})
shardgrad_add_failing_job(unsharded "trains but is not sharded")
shardgrad_add_failing_job(unwinding "rank 1: the end of its World, after an exception" ${step})
shardgrad_add_failing_job(exit "rank 1: the end of its World, after a call of exit" ${step})
shardgrad_add_failing_job(return "rank 1: the end of its World" ${step}
                          "rank 1: has left its World")
shardgrad_add_failing_job(mismatch "rank 1: barrier" ${step})
shardgrad_add_failing_job(other_model "rank 1: shard, tensors = 2, elements = 289"
                          "ranks 0, 2: shard, tensors = 2, elements = 272")
shardgrad_add_failing_job(other_thread "rank 1: its World was destroyed by a thread" ${gather})
shardgrad_add_failing_job(killed "rank 1")
shardgrad_add_failing_job(bad_disk "rank 1: offload: cannot write to the folder '/")
foreach(how stuck stuck_with_option)
  shardgrad_add_failing_job(${how} "timed out after 3 s ${gather}" "rank 1: does not answer"
                            "world.barrier()")
endforeach()
set_property(TEST job_stuck APPEND PROPERTY ENVIRONMENT SHARDGRAD_TIMEOUT=3)

add_executable(hosted_job hosted_job.cpp)
target_link_libraries(hosted_job PRIVATE shardgrad MPI::MPI_C)
target_compile_definitions(hosted_job PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
shardgrad_configure(hosted_job)
set(job hosted_job)
shardgrad_add_failing_job(absent "timed out after 2 s waiting for all 3 ranks" "make their World")
shardgrad_add_failing_job(thread_level "MPI's thread level is MPI_THREAD_FUNNELED")

shardgrad_add_mpi_test(job_suspended 3 $<TARGET_FILE:hosted_job> suspended)
set_tests_properties(job_suspended PROPERTIES ENVIRONMENT SHARDGRAD_DEVICE=cpu)

# A warning is one line for the whole job, whichever ranks meet its cause.
foreach(how all_warn some_warn)
  add_test(NAME job_${how} COMMAND sh -c [[
    said=$("$@" 2>&1) && [ "$(echo "$said" | grep warning:)" = "shardgrad: warning: something is slow" ]
    ]] sh ${SHARDGRAD_MPIRUN} -n 3 $<TARGET_FILE:hosted_job> ${how})
  set_tests_properties(job_${how} PROPERTIES TIMEOUT 90 ENVIRONMENT SHARDGRAD_DEVICE=cpu)
endforeach()
