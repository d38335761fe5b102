// tokenize TOKENIZER.json TEXTS.json: prints the ids of each text, and what they decode to.
#include <iostream>

#include "core/json.hpp"
#include "models/tokenizer/tokenizer.hpp"

int main(int argc, char** argv) {
  using torchlap::detail::Json;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto tokenizer = torchlap::models::read_tokenizer(arguments.at(0));
  Json results = Json::array();
  for (const Json& text : torchlap::detail::read_json(arguments.at(1))) {
    const auto ids = tokenizer->encode(text.get<std::string>());
    results.push_back({{"ids", ids}, {"text", tokenizer->decode(ids)}});
  }
  std::cout << results << '\n';
}
