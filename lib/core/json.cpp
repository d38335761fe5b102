#include "core/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/files.hpp"
#include "core/unicode.hpp"

namespace torchlap::detail {
namespace {

/// Copying and printing a document recurse, so its depth is bounded before it is built.
void require_shallow(std::string_view text, const std::string& source) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      throw InputError(
          fmt::format("{}: JSON is nested deeper than the limit of {}", source, kMaxJsonDepth));
    }
  }
}

}  // namespace

template <class Document>
Document parse_json(std::string_view text, const std::string& source, std::size_t line) {
  require_shallow(text, source);
  try {
    return Document::parse(text);
  } catch (const Json::parse_error& error) {
    line += std::ranges::count(text.substr(0, error.byte - 1), '\n');
    const std::string message = error.what();
    throw InputError(fmt::format("{}:{}: not valid JSON: {}", source, line,
                                 shorten(message.substr(message.find(": ") + 2), 200)));
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("{}: not valid JSON: {}", source, json_error_text(error)));
  }
}

template <class Document>
Document read_json(const std::filesystem::path& path) {
  return parse_json<Document>(read_text(path), path.string());
}

template TORCHLAP_API Json parse_json<Json>(std::string_view, const std::string&, std::size_t);
template TORCHLAP_API SortedJson parse_json<SortedJson>(std::string_view, const std::string&,
                                                        std::size_t);
template TORCHLAP_API Json read_json<Json>(const std::filesystem::path&);
template TORCHLAP_API SortedJson read_json<SortedJson>(const std::filesystem::path&);

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string json_error_text(const std::exception& error) {
  const std::string_view message = error.what();
  const auto code_end = message.find("] ");
  return shorten(code_end == std::string_view::npos ? message : message.substr(code_end + 2), 200);
}

void require_format(const Json& document, int newest, const std::string& source,
                    std::string_view kind) {
  if (!document.is_object() || !document.contains("format") ||
      !document["format"].is_number_integer() || document["format"] < 1) {
    throw InputError(
        fmt::format("{}: not a torchlap {} file: it has no \"format\" number", source, kind));
  }
  if (document["format"] > newest) {
    throw InputError(
        fmt::format("{}: this {} file has format {}, and this torchlap reads up to format {}; use "
                    "a newer torchlap",
                    source, kind, document["format"].dump(), newest));
  }
}

Json to_json(const Params& params) {
  Json object = Json::object();
  for (const auto& item : params.items()) {
    std::visit([&](const auto& value) { object[item.first] = value; }, item.second);
  }
  return object;
}

Params params_from_json(const Json& object) {
  Params params;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (value.is_boolean()) {
      params.set(name, value.get<bool>());
    } else if (value.is_number_integer()) {
      params.set(name, value.get<std::int64_t>());
    } else if (value.is_number()) {
      params.set(name, value.get<double>());
    } else {
      params.set(name, value.is_string() ? value.get<std::string>() : dump_json(value));
    }
  }
  return params;
}

Json parse_foreign_json(std::string_view text, const std::string& source) {
  constexpr std::array<std::string_view, 4> kNotFinite{"NaN", "-NaN", "Infinity", "-Infinity"};
  std::string strict;
  strict.reserve(text.size());
  bool quoted = false;
  while (!text.empty()) {
    const char c = text.front();
    const auto word = quoted || (c != 'N' && c != 'I' && c != '-')
                          ? kNotFinite.end()
                          : std::ranges::find_if(kNotFinite, [&](std::string_view w) {
                              return text.starts_with(w);
                            });
    if (word != kNotFinite.end()) {
      strict += "null";
      text.remove_prefix(word->size());
      continue;
    }
    const std::string_view next = text.substr(0, quoted && c == '\\' ? 2 : 1);
    quoted = quoted != (c == '"');
    strict += next;
    text.remove_prefix(next.size());
  }
  return parse_json(strict, source);
}

}  // namespace torchlap::detail
