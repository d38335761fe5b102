#include "pipelines/modules/named_sizes.hpp"

#include <fmt/format.h>

#include <functional>

#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

std::string replace_size_names(std::string_view spec,
                               const std::function<std::string(const std::string&)>& text_for) {
  std::string replaced;
  while (true) {
    const std::size_t open = spec.find('{');
    const std::size_t close = spec.find('}', open);
    if (close == std::string_view::npos || spec.find('@') < close) {
      return replaced.append(spec);
    }
    replaced.append(spec.substr(0, open));
    replaced += text_for(std::string(trim(spec.substr(open + 1, close - open - 1))));
    spec.remove_prefix(close + 1);
  }
}

}  // namespace

std::set<std::string> size_names(const std::vector<std::string>& specs) {
  std::set<std::string> names;
  for (const std::string& spec : specs) {
    replace_size_names(spec, [&](const std::string& name) { return *names.insert(name).first; });
  }
  return names;
}

std::set<std::string> size_names(const Chain& chain) {
  std::vector<std::string> specs = chain.expected;
  for (const auto& [name, spec] : chain.inputs) {
    specs.push_back(spec);
  }
  return size_names(specs);
}

void require_sizes(const std::set<std::string>& names, std::span<const Workload> workloads) {
  for (const Workload& workload : workloads) {
    // On a copy, since to check a parameter is not to use it.
    const Params params = Params().update(workload.params);
    for (const std::string& name : names) {
      if (!params.contains(name)) {
        throw InputError(fmt::format(
            "nothing sets the size {{{0}}}: give it as in --axis {0}=1,2,4", printable(name)));
      }
      if (const auto size = params.get<std::int64_t>(name); size < 0) {
        throw InputError(
            fmt::format("the size {{{}}} is {}, and must not be negative", printable(name), size));
      }
    }
  }
}

std::string with_sizes_of_one(const std::string& spec) {
  return replace_size_names(spec, [](const std::string& /*name*/) { return std::string("1"); });
}

Chain with_sizes(Chain chain, const Params& sizes) {
  const auto text_for = [&](const std::string& name) {
    return std::to_string(sizes.get<std::int64_t>(name));
  };
  for (auto& [name, spec] : chain.inputs) {
    spec = replace_size_names(spec, text_for);
  }
  for (std::string& spec : chain.expected) {
    spec = replace_size_names(spec, text_for);
  }
  return chain;
}

}  // namespace torchlap::detail
