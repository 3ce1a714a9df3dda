if(NOT SHARDGRAD_HAS_CUDA)
  return()
endif()

# The back end's own source, on mocks of CUDA, cuBLAS and NCCL.
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cpp)
file(CONFIGURE OUTPUT ${kernels} CONTENT "#include \"dialect.h\"\n${SHARDGRAD_CUDA_KERNELS}")
file(GLOB mocks CONFIGURE_DEPENDS mocks/*.cpp)
add_library(cuda_emulated MODULE ${kernels} ${mocks})
shardgrad_configure(cuda_emulated)
target_include_directories(cuda_emulated PRIVATE mocks)
target_link_libraries(cuda_emulated PRIVATE shardgrad_cuda_host MPI::MPI_C)
target_link_options(cuda_emulated PRIVATE LINKER:-Bsymbolic)
# The fibers must undefine a macro before the first standard header.
set_target_properties(cuda_emulated PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
# A GPU faults on a misaligned access, and wraps integers.
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
  "-O1;-fwrapv;-fno-strict-aliasing;-fsanitize=alignment;-fsanitize-undefined-trap-on-error;-Wno-unknown-pragmas")

file(GLOB cases CONFIGURE_DEPENDS *_test.cpp)
add_executable(test_cuda ${cases})
target_link_libraries(test_cuda PRIVATE shardgrad_test_support)
shardgrad_configure(test_cuda)

add_test(NAME cuda_absent COMMAND test_cuda "without a GPU*")

# Adds a run of a program on `ranks` emulated GPUs, in the order of work that the seed gives.
# In both functions, the caller's `wrapper` goes before mpirun.
function(emulated_test name ranks seed device program)
  add_test(NAME emulated_${name}
           COMMAND ${wrapper} ${SHARDGRAD_MPIRUN} -n ${ranks} $<TARGET_FILE:${program}> ${ARGN})
  set(environment SHARDGRAD_CUDA_MODULE=$<TARGET_FILE:cuda_emulated> SHARDGRAD_MOCKS_SEED=${seed}
      SHARDGRAD_DEVICE=${device})
  set_tests_properties(emulated_${name} PROPERTIES
    LABELS cuda-emulated TIMEOUT 600 PROCESSORS ${ranks} ENVIRONMENT "${environment}")
endfunction()

# Adds a run on real GPUs, which is listed as disabled if there are too few.
set(SHARDGRAD_TEST_GPUS 0 CACHE STRING "How many real GPUs the tests may use")
add_custom_target(gpu_tests)
function(gpu_test name ranks device program)
  if(SHARDGRAD_TEST_GPUS EQUAL 0)
    return()
  endif()
  add_dependencies(gpu_tests ${program})
  set(label cuda-gpu)
  if(name MATCHES "^(memcheck|racecheck|synccheck|initcheck)_")
    set(label cuda-sanitizer)
    set(tool compute-sanitizer --tool ${CMAKE_MATCH_1} --error-exitcode 1 --report-api-errors no
        --print-limit 5)
  endif()
  add_test(NAME gpu_${name}
    COMMAND ${wrapper} ${SHARDGRAD_MPIRUN} -n ${ranks} ${tool} $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(gpu_${name} PROPERTIES
    LABELS ${label} TIMEOUT 90 ENVIRONMENT SHARDGRAD_DEVICE=${device})
  if(ranks GREATER SHARDGRAD_TEST_GPUS)
    set_tests_properties(gpu_${name} PROPERTIES DISABLED ON)
  endif()
endfunction()

# The back end's own tests name their devices, and keep the CPU as the default.
emulated_test(kernels 1 0 cpu test_cuda "~[ranks]~[.]")
emulated_test(kernels_reversed 1 1 cpu test_cuda "~[ranks]~[.]")
foreach(seed 0 1 2)
  emulated_test(streams_seed_${seed} 2 ${seed} cpu test_cuda "[ranks]")
endforeach()
emulated_test(streams_on_3 3 5 cpu test_cuda "[ranks]")
foreach(gpus 1 2)
  emulated_test(default_of_${gpus} 2 0 cpu test_cuda "GPUs are the default*")
  set_property(TEST emulated_default_of_${gpus} APPEND PROPERTY
               ENVIRONMENT SHARDGRAD_MOCKS_GPUS=${gpus})
endforeach()
foreach(wait reading freeing)
  emulated_test(failure_while_${wait} 2 0 cpu test_cuda "the network fails" -c ${wait})
  set_tests_properties(emulated_failure_while_${wait} PROPERTIES TIMEOUT 30
    PASS_REGULAR_EXPRESSION "rank 1: NCCL failed to complete a transfer on cuda:2: remote")
endforeach()

gpu_test(cuda 1 cpu test_cuda "~[mocks]~[.]")
gpu_test(cuda_on_2 2 cpu test_cuda "[ranks]~[mocks]")
gpu_test(default 1 cpu test_cuda "GPUs are the default*")
foreach(tool memcheck racecheck synccheck initcheck)
  gpu_test(${tool}_kernels 1 cpu test_cuda "~[ranks]~[.]")
endforeach()
gpu_test(memcheck_training 1 cpu test_cuda "sharded training*")

# The other layers' tests, as they are, with a GPU as the default device.
foreach(layer autograd nn sharding)
  if(NOT TARGET test_${layer})
    continue()
  endif()
  emulated_test(${layer} 1 0 cuda test_${layer} "~[ranks]~[.]~[cpu]")
  foreach(seed 0 1 2)
    emulated_test(${layer}_on_2_seed_${seed} 2 ${seed} cuda test_${layer} "[ranks]~[.]~[cpu]")
  endforeach()
  gpu_test(${layer} 1 cuda test_${layer} "~[.]~[cpu]")
  gpu_test(${layer}_on_2 2 cuda test_${layer} "[ranks]~[.]~[cpu]")
endforeach()

emulated_test(groups_on_4 4 3 cuda test_sharding "[groups]")
gpu_test(groups_on_4 4 cuda test_sharding "[groups]")

if(SHARDGRAD_BUILD_SAMPLES)
  set(tolerance_float32 1e-4)
  set(tolerance_bf16 2e-2)
  foreach(dtype float32 bf16)
    set(wrapper ${CMAKE_CURRENT_SOURCE_DIR}/same-losses ${tolerance_${dtype}})
    foreach(seed 0 1)
      emulated_test(train_gpt_${dtype}_seed_${seed} 2 ${seed} cuda train_gpt --dtype ${dtype})
    endforeach()
    gpu_test(train_gpt_${dtype} 1 cuda train_gpt --dtype ${dtype})
    gpu_test(train_gpt_${dtype}_on_2 2 cuda train_gpt --dtype ${dtype})
  endforeach()

  add_executable(gpu_gpt2 ${PROJECT_SOURCE_DIR}/benchmarks/gpu/gpt2.cpp)
  target_link_libraries(gpu_gpt2 PRIVATE samples_corpus)
  shardgrad_configure(gpu_gpt2)
  add_dependencies(gpu_tests gpu_gpt2)
endif()
