#include "calls/operators.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>

#include <algorithm>

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>
#include "calls/operator_invocation.hpp"
#include "calls/site.hpp"
#include "core/strings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// From "ns::op" or "ns::op.overload".
std::optional<c10::OperatorHandle> find_operator(const std::string& name) {
  const auto dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
}

bool can_replace(const c10::FunctionSchema& given, const c10::FunctionSchema& wanted) {
  const auto same_type = [](const c10::Argument& a, const c10::Argument& b) {
    return *a.type() == *b.type();
  };
  const auto [left_out, further] =
      std::ranges::mismatch(wanted.arguments(), given.arguments(), same_type);
  return (left_out == wanted.arguments().end() ||
          (further == given.arguments().end() && left_out->default_value())) &&
         std::ranges::equal(wanted.returns(), given.returns(), same_type);
}

c10::IValue argument_from(const Params& params, const c10::Argument& argument) {
  const std::string& name = argument.name();
  if (!params.contains(name)) {
    if (!argument.default_value()) {
      throw InputError(
          fmt::format("the argument '{0}' has no default: add +{0}=VALUE to the backend", name));
    }
    return *argument.default_value();
  }
  const auto optional = argument.type()->cast<c10::OptionalType>();
  switch ((optional ? optional->getElementType() : argument.type())->kind()) {
    case c10::TypeKind::IntType:
      return params.get<std::int64_t>(name);
    case c10::TypeKind::FloatType:
      return params.get<double>(name);
    case c10::TypeKind::BoolType:
      return params.get<bool>(name);
    case c10::TypeKind::StringType:
      return params.get<std::string>(name);
    default:
      throw InputError(fmt::format("the argument '{}' is not an int, float, bool or str", name));
  }
}

/// Gives `replacement` an operator as its kernel, which gets the first `taken` arguments of each
/// call that `declines` lets pass, and its others from parameters.
Replacement replacement_by(const c10::OperatorHandle& handle, Replacement replacement,
                           std::size_t taken,
                           const std::function<Decline(const Stack&)>& declines) {
  const auto further = c10::ArrayRef(handle.schema().arguments()).slice(taken);
  for (const c10::Argument& argument : further) {
    replacement.parameters.push_back(argument.name());
  }
  replacement.plan = [=](const Stack& /*arguments*/, const Params& params) {
    Stack values;
    for (const c10::Argument& argument : further) {
      values.push_back(argument_from(params, argument));
    }
    return PlannedOperator{[=](Stack& stack) {
      Decline decline = declines(stack);
      if (!decline) {
        stack.resize(taken);
        stack.insert(stack.end(), values.begin(), values.end());
        handle.callBoxed(stack);
      }
      return decline;
    }};
  };
  return replacement;
}

/// libtorch has no use for this key, and it lies above autograd, where composite operators such as
/// `linear` are still whole. Only a thread that includes it meets the hooks.
constexpr c10::DispatchKey kSwapKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

void hooked_operator(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kSwapKey);
  // Autocast converts the arguments and calls the operator again.
  Site* const site =
      keys.has_any(c10::autocast_dispatch_keyset) ||
              (swap_mode() != SwapMode::tracing && is_being_traced())
          ? nullptr
          : find_site([&](const Site& one) { return one.schema == &handle.schema(); });
  if (site == nullptr) {
    handle.redispatchBoxed(keys, stack);
    return;
  }
  const auto first = stack->end() - std::ssize(handle.schema().arguments());
  const auto original = [&](Stack& arguments) { handle.redispatchBoxed(keys, &arguments); };
  OperatorInvocation call(handle.schema(), site->planned,
                          {std::make_move_iterator(first), std::make_move_iterator(stack->end())},
                          original);
  stack->erase(first, stack->end());
  site->take(call);
  std::ranges::move(call.results, std::back_inserter(*stack));
}

}  // namespace

std::string full_operator_name(const std::string& name) {
  for (const char* overload : {"", ".Tensor", ".int"}) {
    if (find_operator(name + overload)) {
      return name + overload;
    }
  }
  std::vector<std::string> overloads;
  for (const c10::OperatorName& known : c10::Dispatcher::singleton().getAllOpNames()) {
    if (known.name == name.substr(0, name.find('.'))) {
      overloads.push_back(c10::toString(known));
    }
  }
  std::ranges::sort(overloads);
  throw InputError(fmt::format("there is no operator '{}'; {}", name,
                               overloads.empty() ? "is the library that registers it loaded?"
                                                 : "there are " + join(overloads, ", ")));
}

const c10::FunctionSchema& schema_of(const std::string& name) {
  return find_operator(name).value().schema();
}

Decline require_defaults(const c10::FunctionSchema& schema, const Stack& arguments,
                         std::size_t taken) {
  for (std::size_t i = taken; i < arguments.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const bool is_absent = arguments[i].isTensor() && !arguments[i].toTensor().defined();
    if (!is_absent && (arguments[i].isTensor() || !argument.default_value() ||
                       *argument.default_value() != arguments[i])) {
      return fmt::format("it takes no argument '{}'", argument.name());
    }
  }
  return std::nullopt;
}

std::optional<Replacement> operator_replacement(const std::string& target,
                                                const std::string& name) {
  const auto original = find_operator(target);
  const auto handle = find_operator(name);
  if (!original || !handle || !can_replace(handle->schema(), original->schema())) {
    return std::nullopt;
  }
  const c10::FunctionSchema* const wanted = &original->schema();
  const std::size_t taken =
      std::min(handle->schema().arguments().size(), wanted->arguments().size());
  return replacement_by(*handle, {.target = target, .name = name}, taken, [=](const Stack& stack) {
    return require_defaults(*wanted, stack, taken);
  });
}

Replacement layer_replacement(const std::string& pattern, const std::string& name) {
  const c10::OperatorHandle handle = find_operator(name).value();
  const std::vector<c10::Argument>& own = handle.schema().arguments();
  const auto is_tensor = [](const c10::Argument& argument) {
    return argument.type()->kind() == c10::TypeKind::TensorType;
  };
  const std::size_t taken = std::ranges::find_if_not(own, is_tensor) - own.begin();
  return replacement_by(
      handle, {.target = pattern, .name = name, .kind = Replacement::Kind::of_layer}, taken,
      [taken](const Stack& stack) { return require_tensors(stack, taken); });
}

Decline require_tensors(const Stack& tensors, std::size_t taken) {
  return tensors.size() == taken
             ? Decline()
             : fmt::format("it takes {} tensors, and the layer {}", taken, tensors.size());
}

void hook_operator(const std::string& name) {
  // The hooks stay: taking one out would race with other threads, as putting it in does.
  static std::mutex mutex;
  static auto* const hooks = new std::map<std::string, torch::Library>();
  const auto add = [](const std::string& key, const std::string& space) -> torch::Library& {
    return hooks->try_emplace(key, torch::Library::IMPL, space, kSwapKey, __FILE__, __LINE__)
        .first->second;
  };
  const std::scoped_lock lock(mutex);
  if (hooks->empty()) {
    add("", "_").fallback(torch::CppFunction::makeFallthrough());
  }
  if (!hooks->contains(name)) {
    add(name, name.substr(0, name.find("::")))
        .impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&hooked_operator>());
  }
}

OperatorsSwapped::OperatorsSwapped() {
  // torch.compile tells calls with the key from those without, so a module's swap includes it too.
  if (find_site([](const Site& site) { return site.replaces || site.schema != nullptr; }) !=
      nullptr) {
    hooks_.emplace(kSwapKey);
  }
}

at::Tensor as_operator(const char* name, c10::function_ref<at::Tensor()> own,
                       c10::function_ref<Stack()> arguments) {
  Site* const site = c10::impl::tls_is_dispatch_key_included(kSwapKey)
                         ? find_site([&](const Site& one) { return one.target() == name; })
                         : nullptr;
  if (site == nullptr) {
    return own();
  }
  const auto original = [&](Stack& stack) { stack = {own()}; };
  OperatorInvocation call(*site->schema, site->planned, arguments(), original);
  site->take(call);
  return call.results.at(0).toTensor();
}

std::unique_ptr<Invocation> restore_operator_call(const Replacement& replacement,
                                                  const SavedInvocation& saved,
                                                  const Params& params) {
  return OperatorInvocation::restore(schema_of(replacement.target), replacement.plan({}, params),
                                     saved);
}

bool is_being_traced() {
  using Key = c10::impl::TorchDispatchModeKey;
  return std::ranges::any_of(std::array{Key::FAKE, Key::PROXY, Key::FUNCTIONAL}, [](Key key) {
    return c10::impl::TorchDispatchModeTLS::get_mode(key).has_value();
  });
}

}  // namespace torchlap::detail
