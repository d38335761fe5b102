// The JSON records that data sets and request logs keep prompts in.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/csv_table.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/llm/prompt_forms.hpp"

namespace torchlap::models {
namespace {

using detail::Json;

constexpr std::int64_t kMaxOutputTokens = std::int64_t{1} << 24U;

/// The value of the first of the keys that the record has, in any letter case.
const Json* field(const Json& record, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    for (auto entry = record.begin(); record.is_object() && entry != record.end(); ++entry) {
      if (detail::column_key(entry.key()) == key && !entry->is_null()) {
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

std::string written_out(const Json* value) {
  if (value == nullptr) {
    return "";
  }
  return value->is_string() ? value->get<std::string>() : detail::dump_json(*value);
}

/// A turn's text, or that of its parts. A prompt would be other work without its image or sound, so
/// there such a part is refused.
std::string message_text(const Json& turn, bool is_prompt, const std::string& where) {
  const Json* content = field(turn, {"value", "content"});
  if (content == nullptr || !content->is_array()) {
    return text_of(content, "message", where);
  }
  std::vector<std::string> texts;
  for (const Json& part : *content) {
    const Json* text = field(part, {"text"});
    if (text != nullptr || part.is_string() || is_prompt) {
      texts.push_back(text_of(text != nullptr ? text : &part, "message's part", where));
    }
  }
  return detail::join(texts, "\n");
}

/// The user's first turn and the reply to it. Nothing if the user never speaks. An unknown speaker
/// before that turn may be the user, and is refused.
std::optional<Prompt> first_exchange(const Json& turns, const std::string& where) {
  constexpr std::array<std::string_view, 13> kOtherSpeakers{
      "system", "developer", "assistant", "model",    "bot",           "gpt",        "chatgpt",
      "bard",   "bing",      "tool",      "function", "function_call", "observation"};
  std::optional<Prompt> prompt;
  for (const Json& turn : turns) {
    const std::string name = text_of(field(turn, {"from", "role"}), "speaker", where);
    const std::string speaker = detail::column_key(name);
    const bool is_user = speaker == "human" || speaker == "user";
    if (prompt && !is_user) {
      prompt->answer = message_text(turn, false, where);
      break;
    }
    if (!prompt && (is_user || speaker.empty())) {
      prompt = Prompt{.text = message_text(turn, true, where)};
    } else if (!prompt && std::ranges::count(kOtherSpeakers, speaker) == 0) {
      throw InputError(fmt::format(
          R"({}: the speaker '{}' is unknown; name the user "user" or "human", and the model "assistant")",
          where, shorten(printable(name), 40)));
    }
  }
  return prompt;
}

/// The parts that are not blank, with a blank line between them.
std::string paragraphs(std::vector<std::string> parts) {
  std::erase_if(parts, [](const std::string& part) { return detail::trim(part).empty(); });
  return detail::join(parts, "\n\n");
}

/// `count` is a number, or its text if it comes from a table.
std::int64_t output_length(const Json& count, std::string_view name, const std::string& where) {
  const double value = detail::parse_real(written_out(&count)).value_or(0);
  if (value < 1 || value > kMaxOutputTokens || value != std::floor(value)) {
    throw InputError(fmt::format("{}: {} is {}, and must be a whole number from 1 to {}", where,
                                 name, shorten(detail::dump_json(count), 40), kMaxOutputTokens));
  }
  return static_cast<std::int64_t>(value);
}

/// Its texts in order, each a paragraph. Sets for retrieval nest their passages under titles.
std::string context_text(const Json& context) {
  if (!context.is_structured()) {
    return written_out(&context);
  }
  std::string text;
  for (const Json& part : context) {
    text = paragraphs({text, context_text(part)});
  }
  return text;
}

/// `value` is the record's text, its messages, or the texts of its turns.
std::optional<Prompt> prompt_at(const Json& record, const Json& value, const std::string& where) {
  std::optional<Prompt> prompt;
  if (value.is_array() &&
      std::ranges::all_of(value.get_ref<const Json::array_t&>(), &Json::is_object)) {
    prompt = first_exchange(value, where);
  } else {
    const bool lists_turns =
        value.is_array() &&
        &value == field(record, {"conversations", "messages", "turns", "conversation"});
    prompt = Prompt{.text = text_of(lists_turns ? &value.front() : &value, "prompt", where)};
  }
  if (!prompt) {
    return std::nullopt;
  }
  const Json* context = field(record, {"context"});
  if (&value == field(record, {"instruction"})) {
    prompt->text =
        paragraphs({prompt->text, written_out(field(record, {"input"})), written_out(context)});
  } else if (context != nullptr && context != &value) {
    const std::string text = context_text(*context);
    prompt->text = prompt->text.find(text) == std::string::npos ? paragraphs({text, prompt->text})
                                                                : prompt->text;
  }
  if (prompt->answer.empty()) {
    prompt->answer = written_out(field(record, {"answer", "completion", "response", "output"}));
  }
  if (const Json* count = field(record, {"output_tokens"})) {
    prompt->output_tokens = output_length(*count, "\"output_tokens\"", where);
  }
  return prompt;
}

/// Beside "instruction", "text" is the whole example with its answer.
const Json* usual_prompt_field(const Json& record) {
  return field(record, {"conversations", "messages", "prompt", "question", "instruction", "text",
                        "input", "caption", "turns", "conversation"});
}

std::optional<Prompt> prompt_of(const Json& record, const std::string& column,
                                const std::string& where) {
  if (record.is_string() && column.empty()) {
    return Prompt{.text = record.get<std::string>()};
  }
  if (const Json* value = column.empty() ? usual_prompt_field(record)
                                         : field(record, {detail::column_key(column)})) {
    return prompt_at(record, *value, where);
  }
  if (const Json* request = field(record, {"body"}); request != nullptr && request->is_object()) {
    std::optional<Prompt> prompt = prompt_of(*request, column, where);
    const Json* limit =
        field(*request, {"max_completion_tokens", "max_output_tokens", "max_tokens"});
    if (prompt && limit != nullptr) {
      prompt->output_tokens = output_length(*limit, "the request's limit on tokens", where);
    }
    return prompt;
  }
  const std::string found = shorten(detail::dump_json(record), 60);
  if (!column.empty()) {
    throw InputError(
        fmt::format(R"({}: expected an object with "{}", and found {})", where, column, found));
  }
  throw InputError(fmt::format(
      R"({}: expected text, or an object with "prompt", "question", "text" or "conversations", and found {}; --prompt-column names another key)",
      where, found));
}

}  // namespace

void add_prompt_records(const Json& document, const std::string& column, const std::string& where,
                        std::vector<Prompt>& prompts) {
  const Json* list = document.is_array() ? &document : field(document, {"prompts", "data"});
  const auto add = [&](const Json& record, const std::string& place) {
    if (auto prompt = prompt_of(record, column, place)) {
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

}  // namespace torchlap::models
