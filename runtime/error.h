#pragma once

#include <stdexcept>

namespace shardgrad {

/// The base of all that the library throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device, or the limit set on it, has no room for a buffer. Training may go on with less.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace shardgrad
