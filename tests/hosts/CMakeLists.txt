# Jobs on two hosts that scripts/dev/two-hosts makes. They are skipped where it cannot.

function(shardgrad_add_hosts_test name)
  add_test(NAME hosts_${name} COMMAND ${ARGN})
  set_tests_properties(hosts_${name} PROPERTIES TIMEOUT ${test_seconds} PROCESSORS 4 LABELS mpi
    SKIP_RETURN_CODE 77 ENVIRONMENT "SHARDGRAD_DEVICE=cpu;SHARDGRAD_TEST_PROGRAMS=20")
endfunction()

# With hosts of unequal size, in groups that straddle them.
shardgrad_add_hosts_test(sharding ${PROJECT_SOURCE_DIR}/scripts/dev/two-hosts 10gbit 4,2
  $<TARGET_FILE:test_sharding> "[groups],[programs]")

if(NOT SHARDGRAD_BUILD_SAMPLES)
  return()
endif()

set(traffic ${CMAKE_CURRENT_SOURCE_DIR}/traffic $<TARGET_FILE:shardgrad_link>)
shardgrad_add_hosts_test(traffic ${traffic} 3.2)
shardgrad_add_hosts_test(traffic_in_groups ${traffic} 2.2 --group-size 4)
shardgrad_add_hosts_test(traffic_accumulated ${traffic} 2.2 --group-size 4 --accum 8)
foreach(fault killed_rank cut_link)
  shardgrad_add_hosts_test(${fault} ${CMAKE_CURRENT_SOURCE_DIR}/interrupt $<TARGET_FILE:train_gpt> ${fault})
endforeach()
