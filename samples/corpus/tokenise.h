#pragma once

#include "corpus/language_model.h"
#include "corpus/token_file.h"

namespace samples {

/// How a data file is read.
enum class DataFormat : std::uint8_t { Detect, Text, JsonLines };

/// The tokens of a data file. Every rank must call this.
///
/// One rank of each host writes them to a temporary file, which goes with the job, however that
/// ends. It copies them from the token file `kept`, if that is of the same data and tokenizer.
TokenFile tokenise(const std::string& data, DataFormat format, const LanguageModel& language,
                   const std::filesystem::path& kept, sg::World& world);

}  // namespace samples
