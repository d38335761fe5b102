#include "torchlap/models/prompts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "models/llm/prompt_forms.hpp"

namespace torchlap::models {
namespace {

using detail::Json;

constexpr std::size_t kMaxPrompts = 1'000'000;

bool is_object_line(const detail::Line& line) {
  return line.text.starts_with('{') && Json::accept(line.text);
}

/// Without the fence of a block that was copied from a chat or a README. Lines keep their numbers.
std::string without_code_fence(std::string text) {
  constexpr std::string_view kClosing = "\n```";
  const std::string_view block = detail::trim(text);
  const std::string_view opening = detail::first_line(block);
  if (!opening.starts_with("```") || detail::words(opening).size() > 1 ||
      !block.ends_with(kClosing) || block.find(kClosing) + kClosing.size() != block.size()) {
    return text;
  }
  const std::size_t start = block.data() - text.data();
  text.resize(start + block.size() - kClosing.size());
  text.erase(start, opening.size());
  return text;
}

/// A download that went wrong leaves one of these under the file's name.
void require_no_placeholder(std::string_view text, const std::string& source) {
  constexpr std::size_t kLongestSignature = 64;
  const std::string start = detail::lowercase(text.substr(0, kLongestSignature));
  const bool is_pointer = start.starts_with("version https://git-lfs.github.com/spec/");
  if (is_pointer || start.starts_with("<!doctype html") ||
      (start.starts_with("<html") && text.ends_with("</html>"))) {
    throw InputError(fmt::format("{}: it has no prompt column and no prompts, but is {}", source,
                                 is_pointer ? "a Git LFS pointer; run `git lfs pull`"
                                            : "an HTML page; download the file itself"));
  }
}

}  // namespace

std::vector<Prompt> parse_prompts(std::string_view bytes, const std::filesystem::path& file,
                                  const std::string& column) {
  const std::string source = file.string();
  const std::string text = without_code_fence(detail::decode_text(bytes, source));
  require_no_placeholder(detail::trim(text), source);
  const std::string extension = detail::lowercase(file.extension().string());
  const std::vector<detail::Line> lines = detail::nonblank_lines(text);
  const bool named_lines = extension == ".jsonl" || extension == ".ndjson";
  const bool bracketed =
      !lines.empty() && (lines[0].text.starts_with('[') || lines[0].text.starts_with('{'));
  const bool record_lines =
      named_lines || std::ranges::count_if(lines, is_object_line) * 2 >= std::ssize(lines);

  std::vector<Prompt> prompts;
  if ((bracketed && Json::accept(text)) || (extension == ".json" && !record_lines)) {
    add_prompt_records(detail::parse_json(text, source), column, source, prompts);
  } else if (record_lines) {
    for (const detail::Line& line : lines) {
      add_prompt_records(detail::parse_json(line.text, source, line.number), column,
                         fmt::format("{}:{}", source, line.number), prompts);
    }
  } else if (extension == ".csv" || extension == ".tsv" || !column.empty() ||
             looks_like_prompt_table(text)) {
    prompts = read_prompt_table(text, column, source);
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

std::vector<Prompt> read_prompts(const std::filesystem::path& file, const std::string& column) {
  return parse_prompts(detail::read_bytes(file), file, column);
}

std::string prompts_digest(const std::vector<std::string>& prompts) {
  return fmt::format("{:016x}", detail::stable_hash(detail::join(prompts, std::string(1, '\0'))));
}

}  // namespace torchlap::models
