#pragma once

#include <string>
#include <string_view>

#include "torchlap/export.hpp"

// What editors and web pages add to text, and its readers do not see.
namespace torchlap::detail {

/// What `decode_text` takes away.
struct TextForm {
  std::string encoding = "UTF-8";
  bool byte_order_mark = false;
  /// The last one. Those inside a spreadsheet's cells differ from those of its rows.
  std::string line_end = "\n";
};

/// The form of bytes that `decode_text` accepts.
TextForm text_form_of(std::string_view bytes);
/// UTF-8 text in that encoding, with its mark. Line ends are left as they are.
std::string encode_text(std::string_view text, const TextForm& form);

/// The text with a plain space for each no-break, thin or wide one, and without the characters that
/// have no width, such as U+200B.
TORCHLAP_API std::string plain_spaces(std::string_view text);

}  // namespace torchlap::detail
