# What every sample shares: flags, start-up, one error message a job, progress and metrics.

find_package(CLI11 REQUIRED)

add_library(samples_job STATIC flags.cpp job.cpp metrics.cpp progress.cpp)
shardgrad_configure(samples_job)
target_include_directories(samples_job PUBLIC ${PROJECT_SOURCE_DIR}/samples)
target_link_libraries(samples_job PUBLIC shardgrad fmt::fmt PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 and JSON are slow to optimise, and run seldom.
set_source_files_properties(flags.cpp metrics.cpp PROPERTIES COMPILE_OPTIONS -O0)
