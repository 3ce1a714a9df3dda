# Writes the header OUT, with a name for the private interface that the library and its CUDA module
# share: the VERSION, and a digest of the HEADERS.
set(digests "")
foreach(header IN LISTS HEADERS)
  file(SHA1 ${header} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA1 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${OUT} "#define SHARDGRAD_BUILD_NAME \"${VERSION}+${digest}\"\n")
