#include "trainers/labelled_corpus.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "job/checksum.h"
#include "job/refuse.h"
#include "text/label_file.h"

namespace samples {
namespace {

std::map<std::string, std::int64_t> places_of(const std::vector<std::string>& classes,
                                              bool by_number_too) {
  std::map<std::string, std::int64_t> known;
  for (std::int64_t i = 0; i < std::ssize(classes); ++i) known.emplace(classes[i], i);
  for (std::int64_t i = 0; by_number_too && i < std::ssize(classes); ++i) {
    known.emplace(std::to_string(i), i);
  }
  return known;
}

}  // namespace

void LabelledCorpus::add(const Ids& ids, std::int64_t label, std::int64_t length, bool held) {
  Example example{{ids.begin(), ids.begin() + std::min(length, std::ssize(ids))}, label};
  if (std::ssize(ids) > length) {
    example.ids.back() = static_cast<std::int32_t>(ids.back());  // [SEP]
    ++cut;
  }
  longest = std::max<std::int64_t>(longest, std::ssize(example.ids));
  (held ? held_out : training).push_back(std::move(example));
}

std::string LabelledCorpus::identity(const std::vector<std::string>& classes) const {
  std::string lines;
  for (const auto* examples : {&training, &held_out}) {
    for (const Example& example : *examples) {
      lines += fmt::format("{}\t{}\n", classes[example.label], fmt::join(example.ids, " "));
    }
  }
  return fmt::format("{} texts with the tokens {}", training.size() + held_out.size(),
                     Checksum().add(lines).text());
}

LabelledTexts read_with_classes(const std::string& path, const std::vector<std::string>& classes,
                                bool adopted) {
  const std::map<std::string, std::int64_t> known = places_of(classes, adopted);
  LabelledTexts data{classes, {}, {}};
  for (LabelledRow& row : read_label_file(path).rows) {
    if (!known.contains(row.label)) {
      refuse("{}, line {}: the label '{:.40}' is none of the classes that are trained: {:.200}",
             path, row.line, row.label, fmt::to_string(fmt::join(classes, ", ")));
    }
    data.labels.push_back(known.at(row.label));
    data.texts.push_back(std::move(row.text));
  }
  if (data.texts.empty()) refuse("{} has no lines of a label and a text", path);
  return data;
}

bool adopt_classes(LabelledTexts& data, const std::vector<std::string>& classes) {
  std::map<std::string, std::int64_t> known = places_of(classes, true);
  std::vector<std::int64_t> places;
  for (const std::string& name : data.classes) {
    if (!known.contains(name)) return false;
    places.push_back(known[name]);
  }
  if (std::set(places.begin(), places.end()).size() < places.size()) return false;
  for (std::int64_t& label : data.labels) label = places[label];
  data.classes = classes;
  return true;
}

std::string describe_classes(const LabelledTexts& data) {
  constexpr std::size_t kMostShown = 30;
  std::vector<std::pair<std::int64_t, std::string>> sizes;
  sizes.reserve(data.classes.size());
  for (const std::string& name : data.classes) sizes.emplace_back(0, name);
  for (const std::int64_t label : data.labels) ++sizes[label].first;
  const bool many = sizes.size() > kMostShown;
  if (many) std::sort(sizes.begin(), sizes.end());
  std::string line =
      fmt::format("{} classes{}", sizes.size(), many ? ", of which the rarest are" : "");
  for (std::size_t i = 0; i < std::min(sizes.size(), kMostShown); ++i) {
    line += fmt::format("{} {:.40} ({})", i == 0 ? ":" : ",", sizes[i].second, sizes[i].first);
  }
  return line;
}

}  // namespace samples
