add_executable(founding founding.cpp)
shardgrad_configure(founding)
target_link_libraries(founding PRIVATE shardgrad::models)
target_compile_options(founding PRIVATE -O0)

set(pytest ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(found PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=1)
add_test(NAME python COMMAND ${pytest} ${here} --ignore ${here}/ranks)
set_tests_properties(python PROPERTIES TIMEOUT ${test_seconds} PROCESSORS 2
  ENVIRONMENT "${found};SHARDGRAD_DEVICE=cpu")

# Runs the programs in C++, and then pytest, both on two ranks with these variables.
function(python_on_2 name)
  set(results ${CMAKE_CURRENT_BINARY_DIR}/${name})
  shardgrad_add_mpi_test(${name}_in_cpp 2 $<TARGET_FILE:founding>
                         ${PROJECT_SOURCE_DIR}/tests/samples/fixtures ${results})
  shardgrad_add_mpi_test(${name} 2 ${pytest} ${here}/ranks)
  set_tests_properties(${name}_in_cpp PROPERTIES FIXTURES_SETUP ${name} ENVIRONMENT "${ARGN}")
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED ${name}
    ENVIRONMENT "${found};SHARDGRAD_FOUNDING=${results};${ARGN}")
endfunction()

python_on_2(python_on_2 SHARDGRAD_DEVICE=cpu)
if(SHARDGRAD_HAS_CUDA)
  python_on_2(emulated_python_on_2
              SHARDGRAD_DEVICE=cuda SHARDGRAD_CUDA_MODULE=$<TARGET_FILE:cuda_emulated>)
endif()
