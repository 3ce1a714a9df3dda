if(NOT SHARDGRAD_HAS_CUDA)
  return()
endif()

# The back end's own source, on mocks of CUDA, cuBLAS, cuDNN and NCCL.
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cpp)
file(CONFIGURE OUTPUT ${kernels} CONTENT "#include \"dialect.h\"\n${SHARDGRAD_CUDA_KERNELS}")
file(GLOB mocks CONFIGURE_DEPENDS mocks/*.cpp)
if(NOT SHARDGRAD_HAS_CUDNN)
  list(FILTER mocks EXCLUDE REGEX "/cudnn[^/]*$")
endif()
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
target_link_libraries(test_cuda PRIVATE shardgrad_test_support MPI::MPI_C)
shardgrad_configure(test_cuda)

add_library(dlopen_tool MODULE dlopen_tool.cpp)
set_target_properties(dlopen_tool PROPERTIES SKIP_BUILD_RPATH ON)
add_test(NAME cuda_absent COMMAND test_cuda "without a GPU*")
add_test(NAME cuda_absent_under_a_tool COMMAND test_cuda "without a GPU*")
set_tests_properties(cuda_absent_under_a_tool PROPERTIES
  ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:dlopen_tool>)

add_library(other_module MODULE other_module.cpp)
add_test(NAME cuda_other_module COMMAND test_cuda "a module of another build*")
set_tests_properties(cuda_other_module PROPERTIES
  ENVIRONMENT SHARDGRAD_CUDA_MODULE=$<TARGET_FILE:other_module>)

add_test(NAME cuda_wide_loads COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/wide-loads ${CMAKE_CUDA_COMPILER}
  "-I$<JOIN:$<TARGET_PROPERTY:shardgrad_cuda,INCLUDE_DIRECTORIES>,;-I>" COMMAND_EXPAND_LISTS)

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

# Adds a run to a stage of scripts/gpu-check. It is listed as disabled if there are too few GPUs.
set(SHARDGRAD_TEST_GPUS 0 CACHE STRING "How many real GPUs the tests may use")
function(gpu_test stage name ranks device program)
  if(SHARDGRAD_TEST_GPUS EQUAL 0)
    return()
  endif()
  if(NOT TARGET gpu_${stage})
    add_custom_target(gpu_${stage})
    add_dependencies(gpu_tests gpu_${stage})
  endif()
  add_dependencies(gpu_${stage} ${program})
  set(label cuda-gpu)
  if(name MATCHES "^(memcheck|racecheck|synccheck|initcheck)_")
    set(label cuda-sanitizer)
    set(tool compute-sanitizer --tool ${CMAKE_MATCH_1} --kernel-name kns=shardgrad
        --error-exitcode 1 --report-api-errors no --print-limit 5)
  endif()
  add_test(NAME gpu_${name}
    COMMAND ${wrapper} ${SHARDGRAD_MPIRUN} -n ${ranks} ${tool} $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(gpu_${name} PROPERTIES LABELS "${label};gpu-${stage};gpus-${ranks}"
    PROCESSORS ${ranks} ENVIRONMENT SHARDGRAD_DEVICE=${device})
  if(ranks GREATER SHARDGRAD_TEST_GPUS)
    set_tests_properties(gpu_${name} PROPERTIES DISABLED ON)
  endif()
endfunction()
add_custom_target(gpu_tests)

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
emulated_test(streams_on_1 1 0 cpu test_cuda "[ranks]")
emulated_test(old_gpu 2 0 cpu test_cuda "a GPU that no kernel*")
emulated_test(full_cache 2 0 cpu test_cuda "cuBLAS and NCCL get*")
emulated_test(lazy_connections 2 0 cpu test_cuda "NCCL needs no memory*")
emulated_test(contexts 1 0 cpu test_cuda "no thread starts a context*")
if(TARGET shardgrad::models)
  target_sources(test_cuda PRIVATE gpt2_step.cpp offloaded_step.cpp packed_models.cpp)
  target_link_libraries(test_cuda PRIVATE shardgrad::models)
  emulated_test(gpt2_step 1 0 cpu test_cuda "a step of GPT-2*")
  emulated_test(offloaded_step 1 0 cpu test_cuda "a step of Llama 3.2 1B*")
  set_property(TEST emulated_gpt2_step emulated_offloaded_step APPEND PROPERTY
               ENVIRONMENT SHARDGRAD_MOCKS_IDLE=1)
endif()

# Adds a run that must end the job with a message.
function(ending_test name message)
  set(wrapper ${SHARDGRAD_EXPECT_FAILURE} ${message} --)
  emulated_test(${name} 2 0 cpu test_cuda ${ARGN})
endfunction()
foreach(wait reading freeing launching)
  ending_test(failure_while_${wait} "rank 1: NCCL failed to complete a transfer on cuda:2: remote"
              "the network fails" -c ${wait})
endforeach()
ending_test(unread_error "rank 1: checkpoint: the function computed other values" "a World ends with*")
ending_test(stall_while_launching "timed out after 2 s waiting for its GPU" "a peer stalls" -c launching)
ending_test(stall_while_blocked "timed out after 2 s in a call to launch" "a peer stalls" -c blocked)
ending_test(stall_while_connecting "timed out after 2 s in a call to connect" "a peer stalls while*")

gpu_test(smoke default 1 cpu test_cuda "GPUs are the default*")
gpu_test(smoke training 1 cpu test_cuda "sharded training*")
gpu_test(kernels cuda 1 cpu test_cuda "~[mocks]~[.]")
gpu_test(ranks cuda_on_2 2 cpu test_cuda "[ranks]~[mocks]")
foreach(tool memcheck racecheck synccheck)
  gpu_test(sanitizers ${tool}_kernels 1 cpu test_cuda "~[ranks]~[mocks]~[.]")
endforeach()
# It sees only our kernels, and would take what cuBLAS has written for uninitialised.
gpu_test(sanitizers initcheck_kernels 1 cpu test_cuda "~[ranks]~[mocks]~[cublas]~[.]")
gpu_test(sanitizers memcheck_training 1 cpu test_cuda "sharded training*")

# The other layers' tests, as they are, with a GPU as the default device.
foreach(layer autograd nn sharding)
  if(NOT TARGET test_${layer})
    continue()
  endif()
  emulated_test(${layer} 1 0 cuda test_${layer} "~[ranks]~[.]~[cpu]")
  emulated_test(${layer}_on_2 2 2 cuda test_${layer} "[ranks]~[.]~[cpu]")
  gpu_test(kernels ${layer} 1 cuda test_${layer} "~[.]~[cpu]")
  gpu_test(ranks ${layer}_on_2 2 cuda test_${layer} "[ranks]~[.]~[cpu]")
endforeach()

# The two other orders of work, each on random programs of its own.
foreach(seed 0 1)
  emulated_test(programs_seed_${seed} 2 ${seed} cuda test_sharding "[programs]")
  set_property(TEST emulated_programs_seed_${seed} APPEND PROPERTY
               ENVIRONMENT SHARDGRAD_TEST_SEED=7${seed}00000 SHARDGRAD_TEST_PROGRAMS=150)
endforeach()

emulated_test(groups_on_4 4 3 cuda test_sharding "[groups]")
gpu_test(ranks groups_on_4 4 cuda test_sharding "[groups]")
emulated_test(teams_on_6 6 1 cuda test_sharding "[teams]")
set_property(TEST emulated_teams_on_6 APPEND PROPERTY ENVIRONMENT SHARDGRAD_MOCKS_GPUS=6)
emulated_test(offload_reversed 2 1 cuda test_sharding "[offload]")
if(TARGET shardgrad::models)
  emulated_test(model_teams_on_4 4 2 cuda test_models "[teams]~[cpu]")
  gpu_test(ranks model_teams_on_2 2 cuda test_models "[teams]~[cpu]")
endif()

if(SHARDGRAD_BUILD_SAMPLES)
  set(tolerance_float32 1e-4)
  set(tolerance_bf16 2e-2)
  foreach(dtype float32 bf16)
    set(wrapper ${CMAKE_CURRENT_SOURCE_DIR}/same-losses ${tolerance_${dtype}})
    emulated_test(train_gpt_${dtype} 2 2 cuda train_gpt --dtype ${dtype})
    gpu_test(smoke train_gpt_${dtype} 1 cuda train_gpt --dtype ${dtype})
    gpu_test(ranks train_gpt_${dtype}_on_2 2 cuda train_gpt --dtype ${dtype})
  endforeach()
endif()

# The runs that belong to one family of kernels.
file(GLOB families CONFIGURE_DEPENDS *.cmake)
foreach(family IN LISTS families)
  include(${family})
endforeach()
