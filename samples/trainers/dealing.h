#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace samples {

/// The numbers of some rows of a batch, in rising order.
using RowNumbers = std::vector<std::int64_t>;

/// Parts the rows into so many hands, or as many as there are rows, of nearly equal cost. `costs`
/// has an entry for each row of the batch. Rows that all cost the same stay in runs.
std::vector<RowNumbers> deal(const RowNumbers& rows, std::span<const std::int64_t> costs,
                             std::int64_t hands);

}  // namespace samples
