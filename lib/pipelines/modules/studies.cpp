#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "pipelines/modules/chain.hpp"
#include "pipelines/modules/named_sizes.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/pipelines/modules.hpp"

namespace torchlap {
namespace {

std::vector<Column> module_columns(bool has_named_sizes) {
  std::vector<Column> columns{
      {"dispatch_count", "Dispatches"}, {"code_bytes", "Code"}, {"weight_bytes", "Weights"}};
  if (has_named_sizes) {
    columns.insert(columns.begin(), Column{"items_per_second", "items/s"});
  }
  return columns;
}

/// Each file's name, or its path where names repeat, without what a list of backends gives meaning.
std::vector<std::string> module_backend_names(const std::vector<std::filesystem::path>& files) {
  std::set<std::filesystem::path> file_names;
  for (const auto& file : files) {
    file_names.insert(file.filename());
  }
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const auto& file : files) {
    std::string name = (file_names.size() == files.size() ? file.filename() : file).string();
    std::ranges::replace_if(
        name, [](char c) { return std::string_view("+,=|").find(c) != std::string_view::npos; },
        '_');
    if (std::ranges::count(names, name) > 0) {
      name += fmt::format("#{}", names.size() + 1);
    }
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

std::shared_ptr<Pipeline> module_pipeline(const ModuleOptions& module) {
  if (module.files.empty()) {
    throw InputError("no module file was given");
  }
  std::vector<detail::Chain> chains;
  chains.reserve(module.files.size());
  for (const auto& file : module.files) {
    chains.push_back(detail::single_call(file.string(), {file, module.function, module.parameters},
                                         module.inputs));
    chains.back().expected = module.expected;
  }
  return std::make_shared<detail::ChainPipeline>(
      std::move(chains), detail::ChainPipeline::Role::backends,
      [count = module.files.size()](const Cell& cell) {
        const auto index = cell.workload.params.get<std::size_t>("module", 0);
        if (index >= count) {
          throw InputError(
              fmt::format("module is {}, but the files are numbered 0 to {}", index, count - 1));
        }
        return index;
      });
}

Study module_study(const ModuleOptions& module, const std::vector<std::string>& backends,
                   StudyOptions options) {
  Study study("module", std::move(options));
  study.pipeline(module_pipeline(module))
      .workload(module.function.empty() ? "forward" : module.function)
      .columns(module_columns(!detail::size_names(module.inputs).empty()));
  const std::vector<std::string> names = module_backend_names(module.files);
  const std::vector<std::string> parts = detail::split(detail::join(backends, "+"), '+');
  for (std::int64_t index = 0; index < std::ssize(names); ++index) {
    study.define({.name = names[index], .params = {{"module", index}}});
    if (index > 0 && !backends.empty() && std::ranges::count(parts, names[index]) == 0) {
      throw InputError(
          fmt::format("no backend runs {0}: name it, as in {0}+{1}", names[index], parts.front()));
    }
  }
  study.backends(backends.empty() ? names : backends);
  study.fact("inputs", shorten(detail::join(module.inputs, "; "), 1000));
  return study;
}

Study suite_study(const std::filesystem::path& file, const std::vector<std::string>& entries,
                  StudyOptions options) {
  detail::Suite suite = detail::parse_suite(detail::read_bytes(file), file);
  std::vector<std::string> names(suite.entries.size());
  std::ranges::transform(suite.entries, names.begin(), &detail::Chain::name);
  for (const std::string& entry : entries) {
    if (std::ranges::count(names, entry) == 0) {
      throw InputError(printable(fmt::format("{} has no entry '{}'; it has {}", file.string(),
                                             entry, detail::join(names, ", "))));
    }
  }
  std::erase_if(suite.entries, [&](const detail::Chain& chain) {
    return !entries.empty() && std::ranges::count(entries, chain.name) == 0;
  });

  const bool has_named_sizes = std::ranges::any_of(
      suite.entries, [](const detail::Chain& chain) { return !detail::size_names(chain).empty(); });
  Study study("suite", std::move(options));
  std::map<std::string, std::size_t> places;
  for (const detail::Chain& chain : suite.entries) {
    places.emplace(chain.name, places.size());
    study.workload(chain.name);
  }
  study
      .pipeline(std::make_shared<detail::ChainPipeline>(
          std::move(suite.entries), detail::ChainPipeline::Role::workloads,
          [places](const Cell& cell) { return places.at(cell.workload.name); }))
      .backends({"default"})
      .columns(module_columns(has_named_sizes))
      .fact("suite", suite.name);
  return study;
}

}  // namespace torchlap
