#pragma once

#include "corpus/language_model.h"
#include "corpus/records.h"
#include "corpus/token_file.h"

namespace samples {

/// Turns the pieces of a data file into tokens.
///
/// A plain text is one stretch of running text. So are the records of `text`, each ended by the
/// model's separator. Any other record is an example.
class Encoder {
 public:
  Encoder(const LanguageModel& language, const std::string& file, bool json_lines,
          TokenWriter& writer);

  /// Takes the next piece that `read_text` gives.
  void feed(std::string_view piece);
  /// Ends the file.
  void finish();

 private:
  void add_plain(Ids ids);
  void add_text(const Record& record);
  void add_example(const Record& record);

  const LanguageModel& language_;
  TokenWriter& writer_;
  std::string file_;
  std::optional<RecordReader> records_;
  std::optional<sg::models::EncodeStream> plain_;
  /// The last ids of a plain text so far.
  Ids last_;
};

}  // namespace samples
