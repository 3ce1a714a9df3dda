# For `pip install`: finds the headers that pip has brought, and names in one message all that only
# the system can bring. It runs before any compiler is tried.

set(missing)
find_program(shardgrad_compiler NAMES $ENV{CXX} c++ g++ clang++ NO_CACHE)
if(NOT shardgrad_compiler AND NOT CMAKE_CXX_COMPILER)
  list(APPEND missing "a C++ compiler=g++")
endif()
find_program(shardgrad_mpi NAMES mpicc mpiicc mpiicx HINTS ${MPI_HOME} ENV MPI_HOME PATH_SUFFIXES bin NO_CACHE)
if(NOT shardgrad_mpi AND NOT MPI_C_COMPILER)
  list(APPEND missing "MPI=libopenmpi-dev openmpi-bin")
endif()

set(headers fmt/format.h pcre2.h utf8proc.h csv.h zlib.h CLI/CLI.hpp)
set(packages libfmt-dev libpcre2-dev libutf8proc-dev libcsv-dev zlib1g-dev libcli11-dev)
foreach(header package IN ZIP_LISTS headers packages)
  find_path(shardgrad_found ${header} PATHS /usr/include /usr/local/include ENV CPATH NO_CACHE)
  if(NOT shardgrad_found)
    list(APPEND missing "${header}=${package}")
  endif()
  unset(shardgrad_found)
endforeach()

if(missing)
  list(TRANSFORM missing REPLACE "=.*" "" OUTPUT_VARIABLE what)
  list(TRANSFORM missing REPLACE ".*=" "")
  list(JOIN what ", " what)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "shardgrad needs what this machine lacks: ${what}. On Debian or Ubuntu:\n"
                      "  sudo apt-get install ${missing}\n")
endif()

# The system's own headers come first, where it has them.
foreach(site IN LISTS CMAKE_PREFIX_PATH)
  list(APPEND SHARDGRAD_HEADERS_OF_PIP
       ${site}/cmeel.prefix/include ${site}/nlohmann_json/include ${site}/tvm_ffi/include)
endforeach()
