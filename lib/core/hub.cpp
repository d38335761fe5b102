#include "core/hub.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "core/files.hpp"
#include "core/process.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// `hf` draws each progress bar after a carriage return, and may then move the cursor up.
const std::regex& progress_bar() {
  static const std::regex pattern("\r([^\r\n\x1B]{0,500})(\x1B\\[A)?");
  return pattern;
}

void pass_on_progress(const std::string& repository, const std::string& printed) {
  std::smatch bar;
  if (on_download_progress && std::regex_search(printed, bar, progress_bar())) {
    on_download_progress(fmt::format("Downloading {}: {}", repository, trim(bar.str(1))));
  }
}

/// The line of `hf`'s output that gives the cause.
std::string download_failure(const std::string& output) {
  const std::vector<Line> lines = nonblank_lines(std::regex_replace(output, progress_bar(), ""));
  const auto error = std::ranges::find_if(
      lines, [](const Line& line) { return line.text.find("Error") != std::string::npos; });
  if (lines.empty()) {
    return "it printed nothing";
  }
  return shorten((error == lines.end() ? lines.back() : *error).text, 300);
}

/// With a leading ~ and the variables that are set replaced, as `hf` reads a folder's name.
std::string expanded(std::string folder) {
  if (folder == "~" || folder.starts_with("~/")) {
    folder.replace(0, 1, "${HOME}");
  }
  const std::regex variable(R"(\$(?:(\w+)|\{([^}]*)\}))");
  std::string done;
  for (std::smatch found; std::regex_search(folder, found, variable); folder = found.suffix()) {
    const std::string value = environment_variable((found.str(1) + found.str(2)).c_str());
    done += found.prefix().str() + (value.empty() ? found.str() : value);
  }
  return done + folder;
}

/// The Hugging Face cache folder, from the same variables as `hf` reads.
fs::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    if (const std::string folder = environment_variable(variable); !folder.empty()) {
      return fs::path(expanded(folder)) / below;
    }
  }
  return fs::path(environment_variable("HOME")) / ".cache/huggingface/hub";
}

}  // namespace

std::vector<fs::path> cached_snapshots(const std::string& repository, const std::string& kind) {
  const fs::path root = hub_cache() / (kind + "--" + join(split(repository, '/'), "--"));
  std::vector<fs::path> snapshots;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(root / "snapshots", absent)) {
    snapshots.push_back(entry.path());
  }
  std::ranges::sort(snapshots);
  if (fs::exists(root / "refs/main", absent)) {
    const std::string main(trim(read_bytes(root / "refs/main")));
    std::ranges::stable_partition(snapshots,
                                  [&](const fs::path& path) { return path.filename() == main; });
  }
  return snapshots;
}

bool is_hub_name(const std::string& name) {
  const std::vector<std::string> parts = split(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, [](const std::string& part) {
           return !part.empty() && part[0] != '.' && part[0] != '-' &&
                  lowercase(part).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") ==
                      std::string::npos;
         });
}

fs::path download_snapshot(const std::string& repository, const std::vector<std::string>& include,
                           const std::vector<std::string>& exclude) {
  const std::string absent =
      fmt::format("'{}' is neither a folder nor whole in the Hugging Face cache ({})", repository,
                  hub_cache().string());
  if (parse_bool(environment_variable("HF_HUB_OFFLINE")).value_or(false)) {
    throw InputError(absent + ", and HF_HUB_OFFLINE is set");
  }
  auto hf = find_program("hf");
  if (!hf) {
    hf = find_program(TORCHLAP_HF_PROGRAM);  // the one that the build found
  }
  if (!hf) {
    throw InputError(absent +
                     "; to download it, install the hf command: pip install huggingface_hub");
  }

  // Without these, `hf` draws no bar of bytes into a pipe, and a long download would pass for a
  // hang.
  const std::map<std::string, std::string> environment{
      {"HF_HUB_DISABLE_PROGRESS_BARS", "0"}, {"TQDM_POSITION", "-1"}, {"NO_COLOR", "1"}};
  // A call for each pattern, since before its version 1.0 `hf` keeps only the last of a flag.
  for (const std::string& pattern : include) {
    Command command{*hf, {"hf", "download", repository, "--include", pattern}, environment};
    for (const std::string& unwanted : exclude) {
      command.arguments.insert(command.arguments.end(), {"--exclude", unwanted});
    }
    const Finished download = run_to_end(command, std::bind_front(pass_on_progress, repository));
    if (!download.succeeded || cached_snapshots(repository).empty()) {
      throw InputError(fmt::format("{}, and hf could not download it: {}", absent,
                                   download_failure(download.output)));
    }
  }
  return cached_snapshots(repository).at(0);
}

}  // namespace torchlap::detail
