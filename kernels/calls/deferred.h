#pragma once

#include "shardgrad/runtime/memory/array.h"

/// Arrays that take no memory until they are pinned. Sharding one fetches only a rank's own part.
namespace shardgrad::detail {

/// Where such an array's elements come from: a recipe, or a file.
class Source : Immovable {
 public:
  virtual ~Source() = default;

  /// Fills a flat array with all the elements.
  virtual void fill(const Array& out) const = 0;
  /// A source of the elements that an array of `dtype` has from this one, whatever type it then
  /// fills. Null if there is none.
  virtual std::shared_ptr<const Source> rounded_to(DType dtype) const = 0;
};

Array deferred(std::shared_ptr<const Source> source, const Dims& shape, DType dtype, Device device);

/// Makes a plain storage follow a source, and frees the elements that it had.
void defer(Storage& storage, std::shared_ptr<const Source> source);

/// The source that the storage's elements follow, if it has one and was not written since.
const Source* source_of(const Storage& storage);

/// Whether it has a source whose elements were never needed, and so take no memory.
bool is_deferred(const Storage& storage);

}  // namespace shardgrad::detail
