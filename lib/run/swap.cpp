#include "torchlap/run/swap.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>

#include "attention/choice.hpp"
#include "calls/operators.hpp"
#include "calls/site.hpp"
#include "run/swap_part.hpp"

namespace torchlap::detail {

Backend backend_of(Replacement replacement) {
  return {.name = replacement.name,
          .replacements = {std::make_shared<const Replacement>(std::move(replacement))}};
}

Backend swap_backend(Replacement::Kind kind, const std::string& target, std::string name,
                     std::size_t taken, std::function<void(Stack&)> run) {
  const bool is_operator = kind == Replacement::Kind::of_operator;
  Replacement replacement{.target = is_operator ? full_operator_name(target) : target,
                          .name = std::move(name),
                          .kind = kind};
  const c10::FunctionSchema* schema = is_operator ? &schema_of(replacement.target) : nullptr;
  if (is_operator && taken > schema->arguments().size()) {
    throw InputError(fmt::format("{} takes {} arguments, which is more than {}", replacement.name,
                                 taken, c10::str(*schema)));
  }
  const PlannedOperator kernel{[schema, taken, run = std::move(run)](Stack& stack) {
    Decline decline =
        schema != nullptr ? require_defaults(*schema, stack, taken) : require_tensors(stack, taken);
    if (!decline) {
      run(stack);
      if (schema != nullptr && stack.size() != schema->returns().size()) {
        throw Error(fmt::format("the swap gives {} results, which is not as in {}", stack.size(),
                                c10::str(*schema)));
      }
    }
    return decline;
  }};
  replacement.plan = [own = kernel](const Stack& /*arguments*/, const Params& /*params*/) {
    return own;
  };
  return backend_of(std::move(replacement));
}

std::pair<std::string, bool> kernels_in_force() {
  const attention::Selection chosen = attention::current_selection();
  const bool has_attention = chosen && !chosen->is_native;
  // A CUDA graph of compiled code keeps the attention kernel that it was recorded with.
  return {key_of_sites() +
              (has_attention ? chosen->kernel.name + " " + chosen->params.to_string() : ""),
          has_attention};
}

std::optional<Backend> swap_part(const std::string& target, const std::string& kernel) {
  constexpr std::string_view kLayer = "layer.";
  if (target.starts_with("env.") ||
      (target.starts_with(kLayer) ? kernel : target).find("::") == std::string::npos) {
    return std::nullopt;
  }
  const std::string own = full_operator_name(kernel);
  std::optional<Replacement> replacement;
  if (target.starts_with(kLayer)) {
    replacement = layer_replacement(target.substr(kLayer.size()), own);
  } else if (replacement = operator_replacement(full_operator_name(target), own); replacement) {
    replacement->kind = Replacement::Kind::of_operator;
  } else {
    throw InputError(fmt::format("{} cannot stand for {}: it must take and give the same types",
                                 c10::str(schema_of(own)),
                                 c10::str(schema_of(full_operator_name(target)))));
  }
  Backend backend = backend_of(std::move(*replacement));
  backend.name = fmt::format("{}={}", target, kernel);
  return backend;
}

}  // namespace torchlap::detail
