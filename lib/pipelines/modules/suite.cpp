#include "pipelines/modules/suite.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/unicode.hpp"
#include "pipelines/modules/named_sizes.hpp"
#include "tensors/array.hpp"

namespace torchlap::detail {
namespace {

using SuiteKeys = std::initializer_list<std::string_view>;

/// Runs `read`, and says where a fault is.
template <class Read>
auto within(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(printable(fmt::format("{}: {}", place, error.what())));
  }
}

/// A misspelt key would otherwise change what is measured, in silence.
void require_suite_keys(const SortedJson& object, SuiteKeys known) {
  if (!object.is_object()) {
    throw InputError(fmt::format("expected an object, but found {}", object.type_name()));
  }
  for (const auto& item : object.items()) {
    if (std::ranges::find(known, item.key()) == known.end()) {
      throw InputError(fmt::format(R"(there is no key "{}"; the keys are {})",
                                   shorten(item.key(), 40),
                                   fmt::join(known.begin(), known.end(), ", ")));
    }
  }
}

std::string suite_text(const SortedJson& object, const std::string& key, bool required = false) {
  if (!object.contains(key) && !required) {
    return {};
  }
  if (!object.contains(key) || !object[key].is_string() ||
      object[key].get_ref<const std::string&>().empty()) {
    throw InputError(fmt::format(R"("{}" must be given as a string that is not empty)", key));
  }
  return object[key];
}

SortedJson suite_list(const SortedJson& object, const std::string& key) {
  SortedJson list = object.value(key, SortedJson::array());
  if (!list.is_array() || list.size() > kMaxSuiteList) {
    throw InputError(fmt::format(R"("{}" must be a list of at most {} items)", key, kMaxSuiteList));
  }
  return list;
}

std::vector<std::string> suite_texts(const SortedJson& object, const std::string& key) {
  const SortedJson list = suite_list(object, key);
  if (!std::ranges::all_of(list, [](const SortedJson& item) {
        return item.is_string() && !item.get_ref<const std::string&>().empty();
      })) {
    throw InputError(fmt::format(R"("{}" must be a list of strings that are not empty)", key));
  }
  return list;
}

class SuiteReader {
 public:
  explicit SuiteReader(fs::path folder) : folder_(std::move(folder)) {}

  std::vector<Chain> read(const SortedJson& document) {
    for (const std::string kind : {"module", "pipeline"}) {
      std::size_t number = 0;
      for (const SortedJson& entry : suite_list(document, kind + "s")) {
        const std::string name = within(fmt::format("{} {}", kind, ++number),
                                        [&] { return suite_text(entry, "name", true); });
        within(fmt::format("{} '{}'", kind, shorten(name, 60)), [&] {
          add(kind == "module" ? read_module(name, entry) : read_pipeline(name, entry), entry);
        });
      }
      modules_ = modules_ == 0 ? entries_.size() : modules_;
    }
    if (entries_.empty()) {
      throw InputError(R"(it has no "modules")");
    }
    return std::move(entries_);
  }

 private:
  void add(Chain chain, const SortedJson& entry) {
    if (!places_.emplace(chain.name, entries_.size()).second) {
      throw InputError("another entry has the same name");
    }
    chain.folder = folder_;
    chain.expected = suite_texts(entry, "expected");
    if (entry.contains("devices")) {
      chain.devices.push_back(suite_texts(entry, "devices"));
    }
    std::vector<std::string> specs = chain.expected;
    for (const auto& [name, spec] : chain.inputs) {
      specs.push_back(spec);
    }
    for (const std::string& spec : specs) {
      within(fmt::format("the tensor '{}'", shorten(spec, 100)),
             [&] { parse_input_spec(with_sizes_of_one(spec)); });
    }
    entries_.push_back(std::move(chain));
  }

  Chain read_module(const std::string& name, const SortedJson& entry) const {
    require_suite_keys(entry,
                       {"name", "file", "function", "parameters", "inputs", "expected", "devices"});
    const std::string parameters = suite_text(entry, "parameters");
    return single_call(name,
                       {folder_ / suite_text(entry, "file", true), suite_text(entry, "function"),
                        parameters.empty() ? "" : folder_ / parameters},
                       suite_texts(entry, "inputs"));
  }

  Chain read_pipeline(const std::string& name, const SortedJson& entry) const {
    require_suite_keys(entry, {"name", "inputs", "steps", "expected", "devices"});
    Chain chain{.name = name};
    const SortedJson inputs = entry.value("inputs", SortedJson::object());
    if (!inputs.is_object()) {
      throw InputError(R"("inputs" must be an object that gives each value a name)");
    }
    std::set<std::string> values;
    for (const auto& item : inputs.items()) {
      chain.inputs[item.key()] = suite_text(inputs, item.key(), true);
      values.insert(item.key());
    }
    std::set<std::size_t> used;
    for (const SortedJson& step : suite_list(entry, "steps")) {
      chain.steps.push_back(within(fmt::format("step {}", chain.steps.size() + 1),
                                   [&] { return read_step(step, chain, values); }));
      const std::size_t place = places_.at(chain.steps.back().name);
      if (used.insert(place).second) {
        std::ranges::copy(entries_[place].devices, std::back_inserter(chain.devices));
      }
    }
    if (chain.steps.empty()) {
      throw InputError(R"(it has no "steps")");
    }
    return chain;
  }

  ChainStep read_step(const SortedJson& entry, const Chain& chain,
                      std::set<std::string>& values) const {
    require_suite_keys(entry, {"module", "inputs", "outputs", "repeat", "counter"});
    ChainStep step{.name = suite_text(entry, "module", true),
                   .inputs = suite_texts(entry, "inputs"),
                   .outputs = suite_texts(entry, "outputs"),
                   .counter = suite_text(entry, "counter")};
    const auto place = places_.find(step.name);
    if (place == places_.end() || place->second >= modules_) {
      throw InputError(fmt::format("the suite has no module '{}'", shorten(step.name, 60)));
    }
    step.source = entries_[place->second].steps.front().source;
    const SortedJson repeat = entry.value("repeat", SortedJson(1));
    if (!repeat.is_number_integer() || repeat < 1 || repeat > kMaxRepeat) {
      throw InputError(fmt::format(R"("repeat" must be a whole number from 1 to {})", kMaxRepeat));
    }
    step.repeat = repeat;
    if (!step.counter.empty() && !chain.inputs.contains(step.counter)) {
      throw InputError(
          fmt::format("the counter '{}' must be one of the pipeline's inputs, which gives its type",
                      shorten(step.counter, 60)));
    }
    for (const std::string& input : step.inputs) {
      if (!values.contains(input)) {
        throw InputError(fmt::format(
            "'{}' is neither an input of the pipeline nor an earlier output", shorten(input, 60)));
      }
    }
    values.insert(step.outputs.begin(), step.outputs.end());
    return step;
  }

  fs::path folder_;
  /// The modules come first.
  std::vector<Chain> entries_;
  std::size_t modules_ = 0;
  std::map<std::string, std::size_t> places_;
};

}  // namespace

Chain single_call(const std::string& name, const ModuleSource& source,
                  const std::vector<std::string>& inputs) {
  Chain chain{.name = name, .steps = {{.name = name, .source = source}}};
  for (const std::string& spec : inputs) {
    const std::string value = fmt::format("input {}", chain.inputs.size() + 1);
    chain.inputs[value] = spec;
    chain.steps.front().inputs.push_back(value);
  }
  return chain;
}

Suite parse_suite(std::string_view bytes, const fs::path& file) {
  const std::string source = file.string();
  const auto document = parse_json<SortedJson>(decode_text(bytes, source), source);
  require_format(document.contains("format") ? Json{{"format", document["format"]}} : Json(),
                 kSuiteFormat, source, "suite");
  return within(source, [&] {
    require_suite_keys(document, {"format", "name", "description", "modules", "pipelines"});
    const std::string name = suite_text(document, "name");
    return Suite{name.empty() ? file.stem().string() : name,
                 SuiteReader(file.parent_path()).read(document)};
  });
}

}  // namespace torchlap::detail
