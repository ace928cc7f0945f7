// The readers that sit behind HTTP. Each gets a file's bytes over loopback, and throws InputError to refuse.
#pragma once

#include <filesystem>

namespace troupe::test {

// The file is all that a client sends.
void read_http_requests(const std::filesystem::path& file);

// The file is a server's replies, in order, with a line of "--" between them. Each is a status, lines of
// `name: value`, an empty line and the body.
void read_hub_model_replies(const std::filesystem::path& file);
void read_hub_dataset_replies(const std::filesystem::path& file);
void read_mlflow_replies(const std::filesystem::path& file);

}  // namespace troupe::test
