#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "tensors/array.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

const ElementType* spec_element_type(const std::string& lower) {
  std::vector<std::string> known;
  known.reserve(kElementTypes.size());
  for (const ElementType& type : kElementTypes) {
    if (lowercase(type.iree) == (lower.starts_with("si") ? lower.substr(1) : lower)) {
      return &type;
    }
    known.emplace_back(type.iree);
  }
  throw InputError(
      fmt::format("'{}' is not an element type; an input looks like 1x64xi64, with one of {}",
                  shorten(lower, 40), join(known, ", ")));
}

ArrayType spec_array_type(std::string_view text) {
  std::vector<std::string> parts = split(lowercase(trim(text)), 'x');
  ArrayType type{spec_element_type(parts.back())};
  parts.pop_back();
  for (const std::string& part : parts) {
    const auto size = parse_integer(part);
    if (!size || *size < 0) {
      throw InputError(fmt::format("'{}' is not a size", shorten(part, 40)));
    }
    type.shape.push_back(*size);
  }
  return type;
}

std::int64_t spec_integer(const std::string& word, const ElementType& type) {
  std::int64_t most = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * type.bytes);
  std::int64_t least = -most - 1;
  auto value = parse_integer(word);
  if (type.iree == "ui8" || type.iree == "i1") {
    least = 0;
    most = type.iree == "i1" ? 1 : 255;
  }
  if (const auto truth = parse_bool(word); truth && type.iree == "i1") {
    value = *truth ? 1 : 0;
  }
  if (!value || *value < least || *value > most) {
    throw InputError(
        fmt::format("'{}' is not a whole number from {} to {}", shorten(word, 40), least, most));
  }
  return *value;
}

double spec_real(const std::string& word) {
  const std::string lower = lowercase(word);
  if (lower == "inf" || lower == "-inf") {
    return std::numeric_limits<double>::infinity() * (lower == "inf" ? 1 : -1);
  }
  if (lower == "nan") {
    return std::numeric_limits<double>::quiet_NaN();
  }
  if (const auto value = parse_real(word)) {
    return *value;
  }
  throw InputError(fmt::format("'{}' is not a number", shorten(word, 40)));
}

}  // namespace

std::int64_t ArrayType::elements() const {
  if (shape.size() > kMaxInputRank) {
    throw InputError(
        fmt::format("it has {} dimensions, and the limit is {}", shape.size(), kMaxInputRank));
  }
  // An empty tensor's other sizes count too, as its strides must not overflow.
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size > kMaxInputBytes / element->bytes / count) {
      throw InputError(fmt::format("it is larger than the limit of {} GiB", kMaxInputBytes >> 30U));
    }
    count *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

std::string ArrayType::to_string() const {
  std::string text;
  for (const std::int64_t size : shape) {
    text += size < 0 ? "?x" : fmt::format("{}x", size);
  }
  return text.append(element == nullptr ? "?" : element->iree);
}

InputSpec parse_input_spec(std::string_view text) {
  const auto file_of = [](std::string_view reference) {
    if (reference.size() == 1) {
      throw InputError("a file name must follow '@'");
    }
    return std::string(reference.substr(1));
  };
  text = trim(text);
  if (text.starts_with('@')) {
    return {.file = file_of(text)};
  }
  const auto equals = text.find('=');
  InputSpec spec{spec_array_type(text.substr(0, equals))};
  const std::int64_t elements = spec.type.elements();
  std::string contents(equals == std::string_view::npos ? "" : trim(text.substr(equals + 1)));
  if (contents.starts_with('@')) {
    spec.file = file_of(contents);
    return spec;
  }
  std::ranges::replace_if(contents, [](char c) { return c == '[' || c == ']' || c == ','; }, ' ');
  const std::vector<std::string> values = words(contents);
  if (values.size() > 1 && std::ssize(values) != elements) {
    throw InputError(fmt::format("{} values are given, but {} takes {}, or one that fills it",
                                 values.size(), spec.type.to_string(), elements));
  }
  for (const std::string& word : values) {
    if (spec.type.element->is_float()) {
      spec.reals.push_back(spec_real(word));
    } else {
      spec.integers.push_back(spec_integer(word, *spec.type.element));
    }
  }
  return spec;
}

}  // namespace torchlap::detail
