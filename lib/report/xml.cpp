#include "report/xml.hpp"

#include "core/strings.hpp"
#include "torchlap/core/text.hpp"

namespace torchlap::detail {

void set_attribute(pugi::xml_node element, const char* name, std::string_view text) {
  element.append_attribute(name).set_value(printable(text).c_str());
}

void append_text(pugi::xml_node element, std::string_view text) {
  element.append_child(pugi::node_pcdata).set_value(printable(text).c_str());
}

std::string xml_text(std::string_view text) {
  const pugi::xml_document document;
  append_text(document.root(), text);
  return to_xml(document.first_child(), pugi::format_raw);
}

std::string attribute_text(std::string_view text) {
  return join(split(xml_text(text), '"'), "&quot;");
}

std::string to_xml(const pugi::xml_node& node, unsigned format) {
  struct Writer : pugi::xml_writer {
    void write(const void* data, std::size_t size) override {
      text.append(static_cast<const char*>(data), size);
    }
    std::string text;
  } writer;
  node.print(writer, "  ", format, pugi::encoding_utf8);
  return std::move(writer.text);
}

}  // namespace torchlap::detail
