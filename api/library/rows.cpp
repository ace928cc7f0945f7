#include <nlohmann/json.hpp>
#include <troupe/job.hpp>

#include "io/json_file.hpp"

namespace troupe {
namespace {

Row row_of(const Json& json) {
  try {
    return {json.dump()};
  } catch (const Json::type_error&) {
    throw Refusal("the row's text is not UTF-8; convert it first");
  }
}

}  // namespace

Row Row::text(std::string_view text) { return row_of({{"text", text}}); }

Row Row::completion(std::string_view prompt, std::string_view completion) {
  return row_of({{"prompt", prompt}, {"completion", completion}});
}

Row Row::chat(const std::vector<Message>& messages) {
  Json list = Json::array();
  for (const Message& message : messages)
    list.push_back({{"role", message.role}, {"content", message.content}});
  return row_of({{"messages", list}});
}

Row Row::labelled(std::string_view text, int64_t label) { return row_of({{"text", text}, {"label", label}}); }

Row Row::scored(std::string_view text, const std::vector<double>& values) {
  return row_of({{"text", text}, {"label", values}});
}

Row Row::tokens(const std::vector<int32_t>& input_ids, const std::vector<int32_t>& labels) {
  Json json{{"input_ids", input_ids}};
  if (!labels.empty()) json["labels"] = labels;
  return row_of(json);
}

}  // namespace troupe
