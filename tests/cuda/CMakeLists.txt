if(NOT SHARDGRAD_HAS_CUDA)
  return()
endif()

# The back end's own source, on doubles of CUDA, cuBLAS and NCCL.
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cpp)
file(CONFIGURE OUTPUT ${kernels} CONTENT "#include \"dialect.h\"\n${SHARDGRAD_CUDA_KERNELS}")
file(GLOB doubles CONFIGURE_DEPENDS doubles/*.cpp)
add_library(cuda_emulated MODULE ${kernels} ${doubles})
shardgrad_configure(cuda_emulated)
target_include_directories(cuda_emulated PRIVATE doubles)
target_link_libraries(cuda_emulated PRIVATE shardgrad_cuda_host MPI::MPI_C)
target_link_options(cuda_emulated PRIVATE LINKER:-Bsymbolic)
# A GPU faults on a misaligned access, and wraps integers.
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
  "-O1;-fwrapv;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error;-Wno-unknown-pragmas")

add_executable(cuda_tests kernels_test.cpp driver_test.cpp main.cpp)
shardgrad_configure(cuda_tests)
target_compile_options(cuda_tests PRIVATE -O0)
target_link_libraries(cuda_tests shardgrad)

set(SHARDGRAD_TEST_GPUS 0 CACHE STRING "How many real GPUs the tests may use")
add_custom_target(gpu_tests)

# Runs a program on `ranks` emulated GPUs once for each seed, and on real ones if there are enough.
function(cuda_test name ranks seeds program)
  set(command $<TARGET_FILE:${program}> ${ARGN})
  if(ranks GREATER 1)
    list(PREPEND command ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n ${ranks})
  endif()
  foreach(seed IN LISTS seeds)
    add_test(NAME emulated.${name}.seed${seed} COMMAND ${command})
    set_tests_properties(emulated.${name}.seed${seed} PROPERTIES LABELS cuda-emulated TIMEOUT 600
      ENVIRONMENT "SHARDGRAD_CUDA_MODULE=$<TARGET_FILE:cuda_emulated>;SHARDGRAD_DOUBLES_SEED=${seed}")
  endforeach()
  if(SHARDGRAD_TEST_GPUS GREATER 0)
    add_dependencies(gpu_tests ${program})
    add_test(NAME gpu.${name} COMMAND ${command})
    set_tests_properties(gpu.${name} PROPERTIES LABELS cuda-gpu TIMEOUT 60)
    if(ranks GREATER SHARDGRAD_TEST_GPUS)
      set_tests_properties(gpu.${name} PROPERTIES DISABLED ON)
    endif()
  endif()
endfunction()

cuda_test(backend 1 "0;1" cuda_tests)
cuda_test(transfers.3ranks 3 "0;1;2" cuda_tests [ranks])

if(SHARDGRAD_TEST_GPUS GREATER 0)
  foreach(tool memcheck racecheck synccheck initcheck)
    add_test(NAME ${tool}.backend COMMAND compute-sanitizer --tool ${tool} --error-exitcode 1
             --report-api-errors no --print-limit 5 $<TARGET_FILE:cuda_tests>)
    set_tests_properties(${tool}.backend PROPERTIES LABELS cuda-sanitizer TIMEOUT 60)
  endforeach()
endif()
