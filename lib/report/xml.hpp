#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>

namespace torchlap::detail {

// Each of these functions takes any bytes, and writes them as one line of text.
void set_attribute(pugi::xml_node element, const char* name, std::string_view text);
void append_text(pugi::xml_node element, std::string_view text);
/// For the content of an HTML element.
std::string xml_text(std::string_view text);
/// For the value of an HTML attribute, between double quotes.
std::string attribute_text(std::string_view text);

/// `format` holds pugixml's flags.
std::string to_xml(const pugi::xml_node& node, unsigned format);

}  // namespace torchlap::detail
