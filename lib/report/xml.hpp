#pragma once

#include <string>
#include <string_view>

namespace torchlap::detail {

/// Any bytes as one line of text, for an element or a quoted attribute of XML, SVG or HTML.
std::string xml_text(std::string_view text);

}  // namespace torchlap::detail
