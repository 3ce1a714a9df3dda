# Finds the libraries of shardgrad::models, for this build and for the users of a static package.
# Lists those that it cannot find in shardgrad_text_missing.

function(shardgrad_find_text_library name header)
  string(MAKE_C_IDENTIFIER ${name} entry)
  string(TOUPPER SHARDGRAD_${entry} entry)
  find_path(${entry}_INCLUDE ${header})
  find_library(${entry}_LIBRARY ${name})
  if(NOT ${entry}_INCLUDE OR NOT ${entry}_LIBRARY)
    set(shardgrad_text_missing ${shardgrad_text_missing} lib${name} PARENT_SCOPE)
  elseif(NOT TARGET shardgrad::${name})
    add_library(shardgrad::${name} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(shardgrad::${name} PROPERTIES
      IMPORTED_LOCATION "${${entry}_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${${entry}_INCLUDE}")
  endif()
endfunction()

set(shardgrad_text_missing)
shardgrad_find_text_library(pcre2-8 pcre2.h)
shardgrad_find_text_library(utf8proc utf8proc.h)
list(JOIN shardgrad_text_missing " and " shardgrad_text_missing)
