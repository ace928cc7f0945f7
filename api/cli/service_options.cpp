// The flags of `troupe serve`, of `troupe keys` and of the service's clients.
#include "api/cli/slurm_flags.hpp"
#include "api/cli/subcommand.hpp"
#include "config/setting_value.hpp"

namespace troupe {
namespace {

constexpr const char* heading = "Service commands";
constexpr double largest_count = 1e15;

constexpr const char* base_settings =
    "model_revision cache_dir allow_unused_weights load_in_4bit load_in_8bit bnb_4bit_quant_type "
    "use_bnb_nested_quant tensor_parallel_size sequence_parallel_size expert_parallel_size zero_stage "
    "ddp_timeout gpu_transport gpu_link link_test_timeout gradient_checkpointing "
    "device_memory keep_activations head_chunk_size activation_offloading mlp_tile_size sampling_batch_size "
    "kv_cache_tokens gpu_self_check matmul_workspace_mib bf16 tf32 heartbeat_timeout "
    "kernel_timeout";

void add_step_options(CLI::App& serve, ServeCommand& command) {
  serve.option_defaults()->group("Step service");
  serve
      .add_option("--base_model", command.base_model,
                  "Keep this model loaded, for clients to train adapters on step by step")
      ->type_name("MODEL");
  serve.add_option("--tinker_port", command.tinker_port, "Serve the Tinker SDK on this port; 0 for any");
  serve
      .add_option("--tinker_host", command.tinker_host,
                  "Its IP address; the traffic is plain HTTP [127.0.0.1]")
      ->type_name("ADDRESS");
  serve.add_option("--max_lora_rank", command.max_lora_rank, "The largest rank of an adapter [128]");
  serve.add_option("--resident_lora_ranks", command.resident_lora_ranks,
                   "The device holds adapters whose ranks add up to this; by default 512, or what fits");
  serve
      .add_option("--adapter_host_memory", command.adapter_host_memory,
                  "What a rank keeps of idle adapters before they go to the disk, such as 8GiB; by default a "
                  "quarter of its share")
      ->type_name("BYTES");
  serve.add_option("--max_models", command.max_models, "The most models that one key may have open [1024]");
  constexpr const char* group = "The base model, as for troupe train";
  add_setting(serve, "max_length", group, "The most tokens in a row, or in a prompt with its completion");
  add_setting(serve, "num_processes", group, "Ranks; by default the fewest that the layout needs");
  add_setting(serve, "cpu_threads", group,
              "Threads per rank; by default a slot's, or on the CPU without --slots a share of all cores");
  for (const std::string_view name : words_of(base_settings)) add_setting(serve, name, group);
  add_setting(serve, "offload_param_device", group, "At zero_stage 3, cpu keeps the weights in host memory");
  add_setting(serve, "max_restarts", group, "How often in a row the ranks may fail to get ready [3]");
  add_setting(serve, "fp16", group, "Is refused; use bf16");
}

void add_tcp_options(CLI::App& serve, ServeCommand& command) {
  serve.option_defaults()->group("TCP");
  serve.add_option("--listen", command.listen, "Also listen here, as in tcp://0.0.0.0:7447")
      ->type_name("ENDPOINT");
  serve.add_option("--server_key", command.server_key, "The service's .key_secret file")->type_name("FILE");
  serve
      .add_option("--client_keys", command.client_keys, "A folder with the .key file of each allowed client")
      ->type_name("DIR");
  serve
      .add_option("--allow_dir", command.allow_dir,
                  "Their jobs may read here, and each has its own folder in the first; may be repeated")
      ->type_name("DIR");
  serve.add_option("--allow_read_dir", command.allow_read_dir, "Their jobs may read here; may be repeated")
      ->type_name("DIR");
  serve.add_flag("--allow_hub", command.allow_hub, "Their jobs may name public models and data on the hub");
  serve.add_flag("--allow_hub_token", command.allow_hub_token,
                 "They download with the service's token, and use all that its cache holds");
  serve.add_flag("--allow_python", command.allow_python,
                 "Their jobs may name any reward_funcs, which run with all of the service's rights");
  serve.add_option("--max_slots_per_key", command.max_slots_per_key,
                   "The most slots that one key's jobs hold");
  serve.add_option("--max_queued_per_key", command.max_queued_per_key,
                   "The most unfinished jobs of one key [1000]");
  serve
      .add_option("--max_disk_per_key", command.max_disk_per_key,
                  "The most that one key's files and saves take, such as 200GB")
      ->type_name("BYTES");
  serve.add_option("--max_priority", command.max_priority,
                   "A priority above this orders only its key's own jobs [0]");
}

void add_serve(CLI::App& app, Command& chosen) {
  const auto [serve, command] = add_command<ServeCommand>(
      app, "serve", "Run the jobs that clients submit, and their steps on a resident model", chosen);
  serve.group(heading);
  serve.add_option("--state_dir", command.state_dir, "Holds the socket and the database")
      ->type_name("DIR")
      ->required();
  serve.add_option("--slots", command.slots,
                   "Ranks that run at once; by default one for each GPU, or else each core");
  add_setting(serve, "use_cpu", serve.option_defaults()->get_group(), "Use the CPU even if there are GPUs");
  serve.add_option("--executor", command.executor, "Run jobs on this host, or through sbatch")
      ->check(CLI::IsMember({"local", "slurm"}))
      ->capture_default_str();
  serve.add_option("--max_queued", command.max_queued, "Refuse jobs beyond this many unfinished ones")
      ->capture_default_str();
  serve.add_option("--keep_jobs", command.keep_jobs, "Forget the oldest finished jobs beyond this many")
      ->capture_default_str();
  serve.add_option("--dashboard_port", command.dashboard_port,
                   "The dashboard's port on 127.0.0.1; by default any");
  serve.add_flag("--no_dashboard", command.no_dashboard, "Serve no dashboard and no metrics")
      ->excludes("--dashboard_port");
  serve.add_flag("--json", command.json, "Print the endpoints and the URLs as JSON");
  add_step_options(serve, command);
  add_tcp_options(serve, command);
  add_slurm_options(serve, command.slurm);
}

void add_keys(CLI::App& app, Command& chosen) {
  const auto [keys, command] =
      add_command<KeysCommand>(app, "keys", "Make a pair of keys for a service or a client on TCP", chosen);
  keys.group(heading);
  keys.add_option("name", command.name, "Writes NAME.key, which is public, and NAME.key_secret")->required();
  keys.add_flag("--json", command.json, "Print the public key and the files as JSON");
}

void add_slurm_job(CLI::App& app, Command& chosen) {
  const auto [job, command] = add_command<SlurmJobCommand>(app, "slurm-job", "", chosen);
  job.group("");
  job.add_option("folder", command.folder)->required();
  job.add_flag("--other", command.other);
}

void add_connection(CLI::App& client, ServiceOptions& options) {
  const auto add = [&](const char* flag, auto& field, const char* type, const char* help) {
    return client.add_option(flag, field, help)->type_name(type)->group("Connection");
  };
  add("--state_dir", options.state_dir, "DIR", "The folder of a service on this host [$TROUPE_STATE_DIR]");
  add("--endpoint", options.endpoint, "ENDPOINT", "Or its address, as in tcp://HOST:PORT [$TROUPE_ENDPOINT]");
  add("--server_key", options.server_key, "FILE", "For TCP, the service's .key file [$TROUPE_SERVER_KEY]");
  add("--client_key", options.client_key, "FILE", "For TCP, your .key_secret file [$TROUPE_CLIENT_KEY]");
  add("--timeout", options.timeout, "SECONDS", "How long to try for each answer [30]")
      ->check(number_between(0.1, 86400));
}

template <class Fields>
Subcommand<Fields> add_client(CLI::App& app, const char* name, const char* help, Command& chosen) {
  const Subcommand<Fields> client = add_command<Fields>(app, name, help, chosen);
  client.options.group(heading);
  if constexpr (requires { client.fields.job; })
    client.options.add_option("job_id", client.fields.job, "A job's id, or its name")->required();
  if constexpr (requires { client.fields.jobs; })
    client.options.add_option("job_id", client.fields.jobs, "The ids of jobs, or their names")->required();
  if constexpr (!std::is_base_of_v<JobArguments, Fields>)
    client.options.add_flag("--json", client.fields.json, "Print JSON");
  add_connection(client.options, client.fields.service);
  return client;
}

void add_submit(CLI::App& app, Command& chosen) {
  const auto [submit, command] =
      add_client<SubmitCommand>(app, "submit", "Give a job to a service, and print its id", chosen);
  submit.add_option("--priority", command.priority, "Higher runs first, and pre-empts lower [0]")
      ->check(number_between(-1000, 1000));
  submit.add_option("--request_id", command.request_id,
                    "Submitting again with the same id gives the same job");
  submit
      .add_option("--directory", command.directory,
                  "Where relative paths start; by default here, or over TCP your folder in the service")
      ->type_name("DIR");
  submit
      .add_option("--grid", command.grid,
                  "Submit a sweep: a job for each combination of values; may be repeated")
      ->type_name("NAME=A,B")
      ->allow_extra_args(false);
  submit.add_flag("--follow", command.follow,
                  "Show the job's log until it ends, and fail unless it succeeds");
  submit.footer(
      "Examples:\n  troupe submit job.yaml --state_dir state --priority 5 --follow\n"
      "  troupe submit job.yaml --state_dir state --grid learning_rate=1e-4,3e-4 --grid lora_r=8,16");
}

void add_list(CLI::App& app, Command& chosen) {
  const auto [list, command] = add_client<ListCommand>(
      app, "list", "List a service's jobs, and rank them by their held-out metric", chosen);
  list.add_option("--states", command.states, "Only jobs in these states, such as queued,running")
      ->delimiter(',');
  list.add_option("--limit", command.limit, "At most this many; 0 for all [50]")
      ->check(number_between(0, largest_count));
}

void add_logs(CLI::App& app, Command& chosen) {
  const auto [logs, command] =
      add_client<LogsCommand>(app, "logs", "Show a job's log, steps and changes of state", chosen);
  logs.add_option("--tail", command.tail, "Start with the last so many entries")
      ->check(number_between(0, 1000));
  logs.add_flag("--follow", command.follow, "Go on until the job ends, and fail unless it succeeds");
}

void add_file_commands(CLI::App& app, Command& chosen) {
  const auto [upload, sent] =
      add_client<UploadCommand>(app, "upload", "Copy files or folders into your folder in a service", chosen);
  upload.add_option("files", sent.files, "Files or folders here; a folder's hidden files stay behind")
      ->required();
  upload.add_option("--to", sent.to, "Put them in this folder within yours")->type_name("DIR");
  upload.add_flag("--overwrite", sent.overwrite, "Replace files that have other contents");

  const auto [download, fetched] =
      add_client<DownloadCommand>(app, "download", "Copy a job's model from a service", chosen);
  CLI::Option* job = download.add_option("job_id", fetched.model_of, "A job's id, or its name");
  download.add_option("--path", fetched.path, "Or a file or a folder of yours, such as a checkpoint")
      ->excludes(job);
  download.add_option("--output_dir", fetched.output_dir, "A new or empty folder here")
      ->type_name("DIR")
      ->required();

  const auto [files, listed] = add_client<FilesCommand>(app, "files", "List your files in a service", chosen);
  files.add_option("path", listed.path, "A folder within yours");

  const auto [remove, removed] =
      add_client<RemoveCommand>(app, "remove", "Remove files or folders of yours from a service", chosen);
  remove.add_option("paths", removed.paths, "As `troupe files` lists them")->required();
}

}  // namespace

void add_service_commands(CLI::App& app, Command& chosen) {
  add_serve(app, chosen);
  add_keys(app, chosen);
  add_slurm_job(app, chosen);
  add_submit(app, chosen);
  add_client<StatusCommand>(app, "status", "Show a job's state, progress and ranks", chosen);
  add_list(app, chosen);
  add_logs(app, chosen);
  for (const auto& [name, help] :
       {std::pair{"stop", "End a job now, and save its model"},
        {"cancel", "End a job without saving"},
        {"pause", "Stop a job at a checkpoint, and free its slots"},
        {"resume", "Put a paused job back in the queue"},
        {"retry", "Queue a failed or cancelled job again, from its last checkpoint"}}) {
    add_client<SteerCommand>(app, name, help, chosen).fields.operation = name;
  }
  const auto [priority, command] =
      add_client<SteerCommand>(app, "priority", "Change a job's priority", chosen);
  command.operation = "priority";
  priority.add_option("--to", command.priority, "Higher runs first, and pre-empts lower")
      ->required()
      ->check(number_between(-1000, 1000));
  const auto [resize, size] =
      add_client<ResizeCommand>(app, "resize", "Change the slots of a service on this host", chosen);
  resize.add_option("--slots", size.slots, "Ranks that run at once; with 0, every job saves and waits")
      ->required()
      ->check(number_between(0, largest_count));
  add_file_commands(app, chosen);
}

}  // namespace troupe
