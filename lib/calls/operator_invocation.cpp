#include "calls/operator_invocation.hpp"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>

#include <ATen/ScalarOps.h>
#include "calls/swap.hpp"
#include "core/json.hpp"

namespace torchlap::detail {
namespace {

bool is_input(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() &&
         !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
}

/// `value`, with each of the tensors that `tensors_in` finds taken from `next`.
c10::IValue with_tensors(const c10::IValue& value, Tensors::const_iterator& next) {
  if (value.isList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) {
      list.set(i, with_tensors(list.get(i), next));
    }
    return list;
  }
  return is_input(value) ? *next++ : value;
}

void call_operator(const c10::FunctionSchema& schema, Stack& stack) {
  c10::Dispatcher::singleton().findSchema(schema.operator_name()).value().callBoxed(stack);
}

/// A tensor is {}. JSON has no infinity, so a float is {"float": TEXT}.
Json argument_to_json(const c10::IValue& value) {
  if (is_input(value)) {
    return Json::object();
  }
  if (value.isTensor() && value.toTensor().defined()) {
    return argument_to_json(value.toTensor().item());
  }
  if (value.isList()) {
    Json list = Json::array();
    for (const c10::IValue& element : value.toListRef()) {
      list.push_back(argument_to_json(element));
    }
    return list;
  }
  if (value.isDouble()) {
    return {{"float", fmt::format("{}", value.toDouble())}};
  }
  if (value.isString()) {
    return value.toStringRef();
  }
  if (value.isBool()) {
    return value.toBool();
  }
  return value.isInt() ? Json(value.toInt()) : Json();
}

c10::IValue argument_from_json(const Json& json, c10::TypePtr type, const LayerValues& inputs,
                               std::size_t& next) {
  if (json.is_null()) {
    return {};
  }
  if (const auto optional = type->cast<c10::OptionalType>()) {
    type = optional->getElementType();
  }
  if (const auto of_list = type->cast<c10::ListType>()) {
    c10::impl::GenericList list(of_list->getElementType());
    for (const Json& element : json.get_ref<const Json::array_t&>()) {
      list.push_back(argument_from_json(element, of_list->getElementType(), inputs, next));
    }
    return list;
  }
  if (json.is_string()) {
    return json.get<std::string>();
  }
  if (json == Json::object()) {
    return inputs.at(next++).tensor;
  }
  const at::Scalar number = json.is_object()
                                ? at::Scalar(std::stod(json.at("float").get<std::string>()))
                            : json.is_boolean() ? at::Scalar(json.get<bool>())
                                                : at::Scalar(json.get<std::int64_t>());
  return type->kind() == c10::TypeKind::TensorType ? at::native::wrapped_scalar_tensor(number)
                                                   : c10::IValue(number);
}

}  // namespace

Tensors tensors_in(c10::ArrayRef<c10::IValue> values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    if (value.isList()) {
      std::ranges::move(tensors_in(value.toListRef()), std::back_inserter(tensors));
    } else if (is_input(value)) {
      tensors.push_back(value.toTensor());
    }
  }
  return tensors;
}

Decline run_kernel(const PlannedOperator& kernel, Stack& stack) {
  try {
    return kernel.run(stack);
  } catch (const Unsupported& error) {
    return error.what();
  } catch (const c10::NotImplementedError& error) {
    return message_of(error);
  }
}

std::unique_ptr<Invocation> OperatorInvocation::restore(const c10::FunctionSchema& schema,
                                                        PlannedOperator kernel,
                                                        const SavedInvocation& saved) {
  Stack arguments;
  try {
    const Json settings = Json::parse(saved.settings);
    std::size_t next = 0;
    for (const c10::Argument& argument : schema.arguments()) {
      arguments.push_back(
          argument_from_json(settings.at(argument.name()), argument.type(), saved.inputs, next));
    }
  } catch (const std::exception& error) {
    throw InputError(
        fmt::format("its arguments are not those of {}: {}", schema.name(), message_of(error)));
  }
  auto own = std::make_unique<PlannedOperator>(std::move(kernel));
  auto call = std::make_unique<OperatorInvocation>(schema, *own, std::move(arguments), nullptr);
  call->own_kernel_ = std::move(own);
  return call;
}

Decline OperatorInvocation::run_swapped() {
  results = arguments_;
  return run_kernel(kernel_, results);
}

void OperatorInvocation::run_original() {
  results = arguments_;
  if (original_) {
    original_(results);
  } else {
    call_operator(schema_, results);
  }
}

LayerValues OperatorInvocation::inputs() const {
  LayerValues values;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    for (at::Tensor& tensor : tensors_in(arguments_[i])) {
      values.push_back({schema_.arguments()[i].name(), std::move(tensor)});
    }
  }
  return values;
}

Tensors OperatorInvocation::outputs() const { return tensors_in(results); }

std::optional<Tensors> OperatorInvocation::repeat(Version version, const Tensors& inputs) const {
  Stack stack;
  auto next = inputs.begin();
  for (const c10::IValue& argument : arguments_) {
    stack.push_back(with_tensors(argument, next));
  }
  if (version != Version::swapped) {
    call_operator(schema_, stack);
  } else if (run_kernel(kernel_, stack)) {
    return std::nullopt;
  }
  return tensors_in(stack);
}

std::string OperatorInvocation::settings() const {
  Json settings = Json::object();
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    settings[schema_.arguments()[i].name()] = argument_to_json(arguments_[i]);
  }
  return dump_json(settings);
}

}  // namespace torchlap::detail
