#include <ATen/ATen.h>

#include "core/files.hpp"
#include "pipelines/modules/suite.hpp"
#include "pipelines/mutations.hpp"
#include "support/catch.hpp"
#include "tensors/inputs.hpp"

namespace torchlap::detail {
namespace {

at::Tensor spec_tensor(const std::string& spec, std::uint64_t seed = 0) {
  return make_input(spec, "", seed);
}

std::string npy_bytes(const std::string& header, const std::string& data) {
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + data;
}

const std::string kSampleNpy =
    npy_bytes("{'descr': '|i1', 'fortran_order': True, 'shape': (2, 3), }\n", "\1\2\3\4\5\6");

TEST_CASE("specs give their tensors") {
  CHECK(spec_tensor("2x2xf32=1 2 3 4").equal(at::arange(1., 5.).view({2, 2})));
  CHECK(spec_tensor("2x2xsi32=[[1, 2], [3, 4]]").equal(at::arange(1, 5, at::kInt).view({2, 2})));
  CHECK(spec_tensor("4xf32=0.5").equal(at::full({4}, 0.5)));
  CHECK(spec_tensor("f32=1").equal(at::ones({})));
  CHECK(spec_tensor("i64=9007199254740993").item<std::int64_t>() == 9007199254740993);
  CHECK(spec_tensor("2xi1=true 0").equal(at::arange(2) == 0));
  CHECK(spec_tensor("1x64xi64").equal(at::zeros({1, 64}, at::kLong)));
  CHECK(spec_tensor("0x3xbf16").sizes().vec() == std::vector<std::int64_t>{0, 3});
  for (const ElementType& type : kElementTypes) {
    const at::Tensor tensor = spec_tensor("2x" + std::string(type.iree) + "=1");
    CHECK(tensor.element_size() == type.bytes);
    CHECK(tensor.is_floating_point() == type.is_float());
    CHECK(tensor.to(at::kFloat).equal(at::ones({2})));
  }
}

TEST_CASE("floats with no value are random, and follow the seed") {
  CHECK(spec_tensor("1000xf16").std().item<double>() == Approx(1).margin(0.1));
  CHECK(spec_tensor("8xf32", 1).equal(spec_tensor("8xf32", 1)));
  CHECK_FALSE(spec_tensor("8xf32", 1).equal(spec_tensor("8xf32", 2)));
}

TEST_CASE("whole numbers with no value are drawn below their limit, and never all equal") {
  const at::Tensor ids = make_input("4x64xi64", "", 1, 16);
  CHECK(ids.min().item<int>() == 0);
  CHECK(ids.max().item<int>() == 15);
  CHECK(ids.equal(make_input("4x64xi64", "", 1, 16)));
  CHECK_FALSE(ids.equal(make_input("4x64xi64", "", 2, 16)));
  for (const char* spec : {"2xi1", "2x1xi32", "1x2xui8"}) {
    CHECK(make_input(spec, "", 0, 2).sum().item<int>() == 1);
  }
  CHECK(make_input("1xi64", "", 0, 16).item<int>() == 0);
}

TEST_CASE("a bad spec is quoted with its cause") {
  const auto [spec, cause] =
      GENERATE(table<std::string, std::string>({{"2x3", "'3' is not an element type"},
                                                {"?x3xf32", "'?' is not a size"},
                                                {"2x2xf32=1 2 3", "3 values are given"},
                                                {"ui8=256", "from 0 to 255"},
                                                {"i32=1.5", "'1.5' is not a whole number"},
                                                {"f16=1e6", "too large for f16"},
                                                {"99999999999x99999999999xf32", "limit of 64 GiB"},
                                                {"@", "a file name"},
                                                {"@absent.npy", "absent.npy"}}));
  CHECK_THROWS_WITH(spec_tensor(spec),
                    ContainsSubstring("'" + spec + "'") && ContainsSubstring(cause));
}

TEST_CASE("files give their tensors, or say how they do not fit") {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& spec, const std::string& bytes) {
    write_file(folder.path() / spec.substr(spec.find('@') + 1), bytes);
    return make_input(spec, folder.path(), 0);
  };
  CHECK(read("@x.npy", kSampleNpy).equal(at::arange(1, 7, at::kChar).view({3, 2}).t()));
  CHECK(read("@x.npy", npy_bytes("{'descr': '>i2', 'fortran_order': False, 'shape': ()}", "\1\2"))
            .item<int>() == 258);
  CHECK(read("1xi16=@raw.bin", "\1\2").item<int>() == 513);
  CHECK_THROWS_WITH(read("2xi16=@raw.bin", "\1\2"),
                    ContainsSubstring("has 2 bytes, but 2xi16 takes 4"));
  CHECK_THROWS_WITH(read("6xi8=@x.npy", kSampleNpy), ContainsSubstring("holds 2x3xi8"));
  CHECK_THROWS_WITH(
      read("@x.npy", npy_bytes("{'descr': '|O', 'fortran_order': False, 'shape': ()}", "")),
      ContainsSubstring("'|O'"));
  for (std::size_t size = 6; size < kSampleNpy.size(); ++size) {
    CHECK_THROWS_WITH(parse_npy(kSampleNpy.substr(0, size)), ContainsSubstring("truncated"));
  }
}

TEST_CASE("a suite of format 1 opens") {
  const Suite suite = parse_suite(read_bytes("data/format-1/suite.json"), "there/suite.json");
  REQUIRE(suite.entries.size() == 3);
  const Chain& whole = suite.entries[2];
  REQUIRE(whole.steps.size() == 2);
  CHECK(whole.steps[1].source ==
        ModuleSource{"there/both.pt", "step", "there/weights.safetensors"});
  CHECK(whole.steps[1].repeat == 3);
  CHECK(whole.devices == std::vector<std::vector<std::string>>{{"cpu", "H100"}});
}

TEST_CASE("a fault in a suite is named with its entry") {
  const auto [from, to, cause] = GENERATE(table<std::string, std::string, std::string>(
      {{R"("format": 1)", R"("format": 2)", "has format 2"},
       {R"("function")", R"("method")", R"(module 'step': there is no key "method")"},
       {R"("name": "step")", R"("name": "encode")", "the same name"},
       {R"(["1x8xi64"])", R"(["1x8xi65"])", "module 'encode': the tensor '1x8xi65'"},
       {R"("module": "step")", R"("module": "stop")",
        "pipeline 'whole': step 2: the suite has no module 'stop'"},
       {R"(["x", "i"])", R"(["y", "i"])", "'y' is neither"},
       {R"("repeat": 3)", R"("repeat": 0)", "from 1 to 10000"}}));
  std::string text = read_bytes("data/format-1/suite.json");
  text.replace(text.find(from), from.size(), to);
  CHECK_THROWS_WITH(parse_suite(text, "suite.json"),
                    ContainsSubstring("suite.json: ") && ContainsSubstring(cause));
}

TEST_CASE("damaged specs, npy files and suites are refused, or are whole") {
  CHECK(try_mutations("2x2xf32=1 2 3 4e2", [](const std::string& text) {
          const InputSpec spec = parse_input_spec(text);
          REQUIRE((spec.reals.size() <= 1 || std::ssize(spec.reals) == spec.type.elements()));
        }) > 0);
  CHECK(try_mutations(kSampleNpy, [](const std::string& bytes) {
          const NpyArray array = parse_npy(bytes);
          REQUIRE(std::ssize(array.data) == array.type.elements() * array.type.element->bytes);
        }) > 0);
  CHECK(try_mutations(read_bytes("data/format-1/suite.json"), [](const std::string& text) {
          const Suite suite = parse_suite(text, "suite.json");
          REQUIRE_FALSE(suite.entries.empty());
        }) > 0);
}

}  // namespace
}  // namespace torchlap::detail
