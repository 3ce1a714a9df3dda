#include "tests/support/fixtures.h"

#include <shardgrad/autograd/ops/create.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

namespace testing {

namespace sg = shardgrad;

namespace {

sg::Tensor parse(std::string field) {
  std::replace(field.begin(), field.end(), ',', ' ');
  std::istringstream sizes(field.substr(field.find('[') + 1));
  sg::Dims shape;
  for (std::int64_t size = 0; sizes >> size;) shape.push_back(size);
  std::istringstream words(field.substr(field.find(']') + 1));
  std::vector<double> values;
  for (std::string word; words >> word;) values.push_back(std::stod(word));
  for (const sg::DType dtype : {sg::DType::Bool, sg::DType::Int64, sg::DType::Float64}) {
    if (field.starts_with(to_string(dtype))) {
      return sg::from_vector(values, shape, {.dtype = dtype});
    }
  }
  throw std::runtime_error("a fixture has an unknown type: " + field);
}

}  // namespace

std::vector<sg::Tensor> fixture(const std::string& file, const std::string& key) {
  static std::map<std::string, std::map<std::string, std::string>> files;
  std::map<std::string, std::string>& lines = files[file];
  if (lines.empty()) {
    // A program that was built elsewhere is told where the tests are.
    const char* moved = std::getenv("SHARDGRAD_TESTS_DIR");
    std::ifstream in((moved != nullptr ? moved : SHARDGRAD_TESTS_DIR) + ("/fixtures/" + file));
    for (std::string name; std::getline(in, name, '\t');) std::getline(in, lines[name]);
  }
  if (!lines.contains(key)) {
    throw std::runtime_error(file + " lacks '" + key + "'; run scripts/dev/make_op_fixtures.py");
  }
  std::istringstream fields(lines[key]);
  std::vector<sg::Tensor> tensors;
  for (std::string field; std::getline(fields, field, '\t');) tensors.push_back(parse(field));
  return tensors;
}

std::string fixture_line(const std::string& key, const std::vector<sg::Tensor>& tensors) {
  std::ostringstream line;
  line.precision(17);
  line << key;
  for (const sg::Tensor& tensor : tensors) {
    line << '\t' << to_string(tensor.dtype()) << ' ' << tensor.shape();
    for (const double value : tensor.to_vector<double>()) line << ' ' << value;
  }
  return line.str();
}

}  // namespace testing
