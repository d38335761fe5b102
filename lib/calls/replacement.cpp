#include "calls/replacement.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>

#include <algorithm>

#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

/// From "ns::op" or "ns::op.overload".
std::optional<c10::OperatorHandle> find_operator(const std::string& name) {
  const auto dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
}

bool extends(const c10::FunctionSchema& given, const c10::FunctionSchema& wanted) {
  const auto same_type = [](const c10::Argument& a, const c10::Argument& b) {
    return *a.type() == *b.type();
  };
  return std::ranges::mismatch(wanted.arguments(), given.arguments(), same_type).in1 ==
             wanted.arguments().end() &&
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

}  // namespace

std::optional<Replacement> operator_replacement(const std::string& target,
                                                const std::string& name) {
  const auto original = find_operator(target);
  const auto handle = find_operator(name);
  if (!original || !handle || !extends(handle->schema(), original->schema())) {
    return std::nullopt;
  }
  const c10::ArrayRef<c10::Argument> further =
      c10::ArrayRef(handle->schema().arguments()).slice(original->schema().arguments().size());
  const auto plan = [handle = *handle, further](const Stack& /*arguments*/, const Params& params) {
    Stack values;
    for (const c10::Argument& argument : further) {
      values.push_back(argument_from(params, argument));
    }
    return PlannedOperator{[handle, values](Stack& stack) {
      stack.insert(stack.end(), values.begin(), values.end());
      handle.callBoxed(stack);
    }};
  };
  Replacement replacement{target, name, plan};
  for (const c10::Argument& argument : further) {
    replacement.parameters.push_back(argument.name());
  }
  return replacement;
}

}  // namespace torchlap::detail
