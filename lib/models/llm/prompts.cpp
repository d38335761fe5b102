#include "torchlap/models/prompts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"

namespace torchlap::models {
namespace {

using detail::Json;

constexpr std::size_t kMaxPrompts = 1'000'000;
constexpr std::int64_t kMaxOutputTokens = std::int64_t{1} << 24U;

/// The value of the first of the keys that the record has, in any letter case.
const Json* field(const Json& record, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    for (auto entry = record.begin(); record.is_object() && entry != record.end(); ++entry) {
      if (detail::lowercase(detail::trim(entry.key())) == key && !entry->is_null()) {
        return &*entry;
      }
    }
  }
  return nullptr;
}

std::string text_of(const Json* value, std::string_view what, const std::string& where) {
  if (value != nullptr && !value->is_string()) {
    throw InputError(fmt::format("{}: the {} is {}, which is not text", where, what,
                                 shorten(detail::dump_json(*value), 40)));
  }
  return value == nullptr ? "" : value->get<std::string>();
}

/// The user's first turn and the reply to it. Nothing if the user never speaks.
std::optional<Prompt> first_exchange(const Json& turns, const std::string& where) {
  std::optional<Prompt> prompt;
  for (const Json& turn : turns) {
    const std::string speaker =
        detail::lowercase(text_of(field(turn, {"from", "role"}), "speaker", where));
    std::string said = text_of(field(turn, {"value", "content"}), "message", where);
    if (prompt) {
      prompt->answer = std::move(said);
      break;
    }
    if (speaker == "human" || speaker == "user" || speaker.empty()) {
      prompt = Prompt{.text = std::move(said)};
    }
  }
  return prompt;
}

std::optional<Prompt> prompt_of(const Json& record, const std::string& where) {
  if (record.is_string()) {
    return Prompt{.text = record.get<std::string>()};
  }
  if (const Json* turns = field(record, {"conversations", "messages"})) {
    return first_exchange(*turns, where);
  }
  const Json* text = field(record, {"prompt", "question", "text", "instruction", "input"});
  if (text == nullptr) {
    throw InputError(fmt::format(
        R"({}: expected text, or an object with "prompt", "question", "text" or "conversations", and found {})",
        where, shorten(detail::dump_json(record), 60)));
  }
  Prompt prompt{.text = text_of(text, "prompt", where)};
  if (const Json* answer = field(record, {"answer", "completion", "response", "output"})) {
    prompt.answer = answer->is_string() ? answer->get<std::string>() : detail::dump_json(*answer);
  }
  if (const Json* count = field(record, {"output_tokens"})) {
    if (!count->is_number() || *count < 1 || *count > kMaxOutputTokens ||
        *count != count->get<std::int64_t>()) {
      throw InputError(
          fmt::format("{}: \"output_tokens\" is {}, and must be a whole number from 1 to {}", where,
                      shorten(detail::dump_json(*count), 40), kMaxOutputTokens));
    }
    prompt.output_tokens = count->get<std::int64_t>();
  }
  return prompt;
}

void add_records(const Json& document, const std::string& where, std::vector<Prompt>& prompts) {
  const Json* list = document.is_array() ? &document : field(document, {"prompts", "data"});
  const auto add = [&](const Json& record, const std::string& place) {
    if (auto prompt = prompt_of(record, place)) {
      prompts.push_back(std::move(*prompt));
    }
  };
  if (list == nullptr || !list->is_array()) {
    add(document, where);
    return;
  }
  for (std::size_t index = 0; index < list->size(); ++index) {
    add((*list)[index], fmt::format("{}: record {}", where, index + 1));
  }
}

bool is_object_line(const detail::Line& line) {
  return line.text.starts_with("{\"") && Json::accept(line.text);
}

}  // namespace

std::vector<Prompt> read_prompts(const std::filesystem::path& file) {
  const std::string source = file.string();
  const std::string text = detail::read_text(file);
  const std::string extension = detail::lowercase(file.extension().string());
  const std::vector<detail::Line> lines = detail::nonblank_lines(text);
  const bool named_lines = extension == ".jsonl" || extension == ".ndjson";
  const bool bracketed =
      !lines.empty() && (lines[0].text.starts_with('[') || lines[0].text.starts_with('{'));
  const bool record_lines =
      named_lines || std::ranges::count_if(lines, is_object_line) * 2 >= std::ssize(lines);

  std::vector<Prompt> prompts;
  if ((bracketed && Json::accept(text)) || (extension == ".json" && !record_lines)) {
    add_records(detail::parse_json(text, source), source, prompts);
  } else if (record_lines) {
    for (const detail::Line& line : lines) {
      add_records(detail::parse_json(line.text, source, line.number),
                  fmt::format("{}:{}", source, line.number), prompts);
    }
  } else {
    for (const detail::Line& line : lines) {
      prompts.push_back({.text = line.text});
    }
  }
  if (prompts.empty()) {
    throw InputError(source + ": there are no prompts in it");
  }
  if (prompts.size() > kMaxPrompts) {
    throw InputError(fmt::format("{}: it has {} prompts, and the limit is {}", source,
                                 prompts.size(), kMaxPrompts));
  }
  return prompts;
}

std::string prompts_digest(const std::vector<std::string>& prompts) {
  return fmt::format("{:016x}", detail::stable_hash(detail::join(prompts, std::string(1, '\0'))));
}

}  // namespace torchlap::models
