#include "command_lines.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "config/codec.h"
#include "convert/convert.h"
#include "data/synthetic.h"
#include "draft/draft.h"
#include "exports/export.h"
#include "launch/launch.h"
#include "roles/commands/alone.h"
#include "roles/commands/commands.h"
#include "roles/node/node.h"
#include "roles/scheduler/scheduler.h"
#include "serve/commands.h"
#include "table/shards.h"

namespace flotilla {
namespace {

using cluster::Daemon;
using roles::Verdict;

constexpr const char* kVariablesHelp =
    "A cluster needs MS_ROLE, MS_SCHED_HOST, MS_SCHED_PORT, MS_WORKER_NUM and MS_SERVER_NUM, and\n"
    "beyond one host MS_CLUSTER_TOKEN or TLS. flotilla(7) lists all variables.\n"
    "Exit status: 0 done; 2 the job, the environment or the data is wrong; 1 anything else.";

// A whole number in a range, spelled in any way that a job file allows.
CLI::Validator whole_number(uint64_t least, uint64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    const int64_t number = parse_integer(text).value_or(-1);
    if (std::cmp_less(number, least) || std::cmp_greater(number, most)) {
      return fmt::format("{} is not a whole number from {} to {}{}", quote(text), least,
                         with_commas(most),
                         text.find(',') == std::string::npos ? "" : "; write it without commas");
    }
    text = std::to_string(number);
    return "";
  };
  return {check, ""};
}

// A size such as 8MB.
CLI::Validator byte_count(uint64_t least, uint64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    try {
      config::Bytes size;
      if (text != "0") config::decode(config::Value::plain(text), size);
      if (size.count < least || size.count > most)
        return fmt::format("{} is not from {} to {}", quote(text),
                           bytes_text(static_cast<double>(least)),
                           bytes_text(static_cast<double>(most)));
      text = std::to_string(size.count);
      return "";
    } catch (const InputError& error) {
      return error.what();
    }
  };
  return {check, ""};
}

// As everywhere, `--` may also stand before job files.
bool is_job_file(const Path& word) {
  std::error_code ignored;
  return is_regular_file(word, ignored) && word.extension() != ".py" &&
         ::access(word.c_str(), X_OK) != 0;
}

class Program {
 public:
  explicit Program(Daemon daemon) : daemon_(daemon) {
    if (daemon == Daemon::kScheduler) declare_scheduler();
    if (daemon == Daemon::kServer) {
      app_.name("pserver")->description("Holds a share of a Flotilla job's parameters.");
    }
    if (daemon == Daemon::kWorker) declare_worker();
    add_command("health", "Ask the daemon at this host's MS_HTTP_PORT whether it is healthy",
                [this] { roles::check_health(variables_); });
    app_.set_version_flag("--version", app_.get_name() + " (Flotilla) " FLOTILLA_VERSION);
    app_.footer(kVariablesHelp)->require_subcommand(0, 1);
    add_job(app_);
  }

  Verdict run(int argc, char** argv) {
    log::set_name(app_.get_name());
    choose_log_format();
    try {
      app_.parse(take_program({argv, argv + argc}), argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return {};
    } catch (const CLI::ParseError& error) {
      throw InputError("{}; see {} --help", error.what(), app_.get_name());
    }
    for (const CLI::App* command : app_.get_subcommands()) {
      for (const char* option : {"JOB", "--set", "--output"}) {
        if (app_.count(option) == 0) continue;
        throw InputError("put {} first; see {} {} --help", command->get_name(), app_.get_name(),
                         command->get_name());
      }
    }
    const auto named = variables_.get("MS_STRATEGY_FILE");
    if (job_.files.empty() && named) job_.files = {*named};
    if (job_.output.empty()) job_.output = variables_.get("MS_OUTPUT").value_or("");
    if (!action_) return run_daemon();
    action_();
    return verdict_;
  }

 private:
  // Takes the program off `launch ... -- PROGRAM`, and returns how many words are left.
  int take_program(const std::vector<std::string>& words) {
    const auto mark = std::ranges::find(words, "--");
    if (words.end() - mark < 2 || words[1] != "launch" || is_job_file(mark[1]))
      return static_cast<int>(words.size());
    program_.assign(mark + 1, words.end());
    return static_cast<int>(mark - words.begin());
  }

  void choose_log_format() const {
    const std::string format = variables_.get("MS_LOG_FORMAT").value_or("text");
    if (equal_ignoring_case(format, "json")) return log::use_json();
    if (!equal_ignoring_case(format, "text"))
      throw InputError("MS_LOG_FORMAT is {}; set it to text or json", quote(format));
  }

  // For a command that may train.
  void heed_variables(bool has_job) {
    for (const std::string& doubt : variables_.doubts()) log::warning("{}", doubt);
    job_.settings = cluster::read_job_settings(variables_, has_job);
  }

  // `action` runs once the whole command line has been read.
  CLI::App& add_command(const char* name, const char* help, const std::function<void()>& action) {
    return *app_.add_subcommand(name, help)->callback([this, action] { action_ = action; });
  }

  static void add_assignments(CLI::App& command, std::vector<std::string>& into, const char* help) {
    command.add_option("--set", into, help)->type_name("KEY.PATH=VALUE")->allow_extra_args(false);
  }

  void add_scoring(CLI::App& command, const char* files_help) {
    command.add_option("MODEL_DIR", scoring_.model, "The model folder of a run")->required();
    command.add_option("FILE", scoring_.files, files_help)->required();
    add_assignments(command, scoring_.assignments,
                    "Override a key of data or evaluation; repeatable");
  }

  void add_job(CLI::App& command) {
    command.add_option("JOB", job_.files, "YAML files, later ones overriding earlier ones")
        ->type_name("FILE");
    add_assignments(command, job_.assignments, "Override a key of the job; repeatable");
    command.add_option("--output", job_.output, "The output folder; default: a new one in runs/")
        ->type_name("DIR");
  }

  void add_cluster_size(CLI::App& command) {
    command.add_option("--workers", size_.workers, "The number of workers; default: 1")
        ->transform(whole_number(1, cluster::kMaxWorkers));
    command
        .add_option("--servers", size_.servers,
                    "The number of pservers; default: 1, or 0 in collective and pipeline mode")
        ->transform(whole_number(0, table::kShards));
    command
        .add_option("--accelerators", size_.accelerators,
                    "In heter mode, the number of accelerators beside the workers")
        ->transform(whole_number(0, cluster::kMaxWorkers / 2));
  }

  void declare_scheduler() {
    app_.name("ms-sched")->description("Brings a Flotilla cluster together and leads its job.");
    CLI::App& launch =
        add_command("launch", "Run a job on a cluster of processes, here or over ssh", [this] {
          catch_stop_signals();
          heed_variables(true);
          verdict_ = launch::launch(
              job_,
              {size_.workers, size_.servers, path_, ssh_config_, size_.accelerators, program_},
              variables_);
        });
    launch.footer(
        "End with -- PROGRAM ARGUMENT..., such as -- python train.py, to run that as the workers.");
    add_job(launch);
    add_cluster_size(launch);
    CLI::Option* hosts = launch
                             .add_option("--hosts", path_,
                                         "Where the nodes run: a line for each host, as NAME "
                                         "[workers=N] [servers=M] [accelerators=K]")
                             ->type_name("FILE");
    launch
        .add_option("--ssh-config", ssh_config_, "A configuration for ssh, in place of the user's")
        ->type_name("FILE")
        ->needs(hosts);

    CLI::App& check = add_command("check", "Validate a job, and print it with its plan", [this] {
      heed_variables(true);
      roles::check(job_, size_);
    });
    add_job(check);
    add_cluster_size(check);
    check.add_flag("--no-data", size_.skips_data, "Do not look at the data files");
    CLI::Option* info =
        check.add_flag("--job-info", size_.prints_job_info, "Print the job's description instead");
    check
        .add_flag("--dot", size_.prints_dot, "Print its distributed program instead, for Graphviz")
        ->excludes(info);
    check
        .add_option("--table-rows", size_.table_rows,
                    "The distinct ids to size the cluster for; default: estimated from the data")
        ->transform(whole_number(1, uint64_t{1} << 50));

    CLI::App& status = add_command(
        "status", "Ask the scheduler at MS_SCHED_HOST:MS_SCHED_PORT about its nodes", [this] {
          size_.prints_job_info ? roles::print_job_info(variables_)
                                : roles::status(variables_, as_json_);
        });
    CLI::Option* json = status.add_flag("--json", as_json_, "Print JSON");
    status.add_flag("--job-info", size_.prints_job_info, "Print the job's description instead")
        ->excludes(json);
    add_command("drain", "Have a node hand its work over and leave",
                [this] { verdict_ = roles::drain(variables_, path_); })
        .add_option("NODE", path_, "Its name, as status lists it")
        ->required();
    add_command("password", "Print the password of the HTTP ports, which follows from the token",
                [this] { roles::print_password(variables_); });
    add_command("inspect", "List and verify checkpoints, models and their ledgers",
                [this] { roles::inspect(path_); })
        .add_option("DIR", path_, "The output folder of a run, or a checkpoint or a model")
        ->required();
    CLI::App& rollback =
        add_command("rollback", "Return a stopped run on dated data to the end of a pass",
                    [this] { roles::rollback(path_, pass_); });
    rollback.add_option("DIR", path_, "The output folder of the run")->required();
    rollback.add_option("--to", pass_, "The last pass to keep, such as 2024-01-31")
        ->type_name("PASS")
        ->required();
    add_command("convert", "Turn an old Paddle configuration into job YAML",
                [this] { convert::convert(path_); })
        .add_option("FILE", path_,
                    "Protobuf text of an OptimizationConfig, a ParameterConfig, an OptimizerConfig "
                    "or a DistributedStrategy")
        ->required();
    add_command("reference", "Print every key of the job file, in Markdown",
                [] { print(roles::job_reference()); });
  }

  void declare_worker() {
    app_.name("worker")->description(
        "Trains as part of a Flotilla cluster, or with no cluster variables runs a whole job "
        "alone.");
    CLI::App& preview = add_command("preview", "Print the first training rows as they are parsed",
                                    [this] { roles::preview(job_, rows_); });
    add_job(preview);
    preview.add_option("--rows", rows_, "How many; default: 10")
        ->transform(whole_number(1, INT64_MAX));

    CLI::App& init = add_command("init", "Look at some data, and print a job that trains on it",
                                 [this] { print(draft::draft_job(draft_)); });
    init.add_option("FILE", draft_.paths, "Files, folders, globs or s3:// URLs")->required();
    init.add_option("--label", draft_.label, "The column to predict; default: a guess")
        ->type_name("COLUMN");
    add_assignments(init, draft_.assignments,
                    "Say how the files are read, with a key of data; repeatable");

    CLI::App& predict = add_command("predict", "Print a score for each row of some files",
                                    [this] { serve::predict(scoring_); });
    add_scoring(predict, "Rows with or without labels; - is standard input");
    predict.add_option("--keep", scoring_.kept, "Columns to print before the scores")
        ->type_name("COLUMN,...")
        ->delimiter(',')
        ->allow_extra_args(false);
    predict
        .add_option("--layer", scoring_.layer, "Print this layer's output in place of the scores")
        ->type_name("NAME");
    add_scoring(add_command("evaluate", "Print a model's metrics on some files, as JSON",
                            [this] { serve::evaluate(scoring_); }),
                "Rows with labels; - is standard input");

    declare_export();
    declare_serve();

    CLI::App& dump = add_command("dump-table", "Write a model's table as vectors by key",
                                 [this] { roles::dump_table(dump_); });
    dump.add_option("MODEL_DIR", dump_.model, "The model folder of a run")->required();
    dump.add_option("TABLE", dump_.name, "A table, a column, or a sparse parameter")->required();
    dump.add_option("FILE", dump_.file, "The file to write")->required();
    dump.add_option("--format", dump_.format,
                    "parquet, npy, word2vec or paddle; default: by the file's ending")
        ->type_name("NAME");

    CLI::App& generate = add_command("generate", "Write a synthetic click log in Criteo's layout",
                                     [this] { data::write_synthetic_log(path_, log_); });
    generate.add_option("FILE", path_, "The file to write")->required();
    generate.add_option("--rows", log_.rows, "How many rows")
        ->required()
        ->transform(whole_number(0, INT64_MAX));
    generate.add_option("--seed", log_.seed, "Another seed gives other rows with the same signal")
        ->transform(whole_number(0, INT64_MAX));
    generate
        .add_option("--vocabulary", log_.vocabulary, "Values a category can take; default: 1e6")
        ->transform(whole_number(1, 100'000'000));
    generate
        .add_option("--day", log_.day,
                    "Each day, from 0, a tenth of the values give way to new ones")
        ->transform(whole_number(0, 1'000'000));
  }

  void declare_export() {
    CLI::App& command = add_command("export", "Write a model as ONNX and safetensors",
                                    [this] { exports::export_model(export_); });
    command.add_option("MODEL_DIR", export_.model, "The model folder of a run")->required();
    command.add_option("OUT_DIR", export_.folder, "A new or an empty folder")->required();
    command
        .add_option("--precision", export_.precision,
                    "Of the tables: fp32, fp16 or int8; default: fp32")
        ->type_name("NAME");
    command
        .add_option(
            "--since", export_.since,
            "Write only the rows that differ from a published pass, a digest or a model folder")
        ->type_name("VERSION");
    command
        .add_option("--max-onnx-bytes", export_.max_onnx_bytes,
                    "Tables up to this size go into one model.onnx too; default: 256MiB")
        ->transform(byte_count(0, uint64_t{2} << 30))
        ->type_name("SIZE");
  }

  void declare_serve() {
    CLI::App& command =
        add_command("serve", "Score requests of the Open Inference Protocol, over HTTP",
                    [this] { serve::serve(serving_, variables_); });
    command
        .add_option("MODEL_DIR", serving_.model,
                    "A model's folder, or a run's, whose newest published model is followed")
        ->required();
    command.add_option("--name", serving_.name, "The model's name in requests; default: any");
    command.add_option("--host", serving_.host,
                       "Where to listen; default: MS_HTTP_HOST, or 127.0.0.1");
    command.add_option("--port", serving_.port, "The port; default: MS_HTTP_PORT, or 8000")
        ->transform(whole_number(0, UINT16_MAX));
    command
        .add_option("--threads", serving_.threads, "Those that score; default: one for each core")
        ->transform(whole_number(1, 1024));
    command
        .add_option("--max-request-bytes", serving_.max_request_bytes,
                    "A larger request gets 413; default: 8MiB")
        ->transform(byte_count(1000, uint64_t{1} << 30))
        ->type_name("SIZE");
    command
        .add_option("--max-queue", serving_.max_queue,
                    "With so many requests waiting, the next gets 503; default: 256")
        ->transform(whole_number(1, 4096));
    command.add_flag("--trust-network", serving_.trusts_network,
                     "Listen beyond loopback with no token and no TLS");
  }

  // A mistyped command would otherwise be taken for a job file.
  void refuse_unknown_command() const {
    if (job_.files.empty()) return;
    const std::string& word = job_.files[0];
    if (word.find_first_of("./") != std::string::npos || std::filesystem::exists(word)) return;
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
    throw InputError("{} is neither a command nor a file{}", quote(word), suggest(word, names));
  }

  Verdict run_alone() {
    cluster::Watching watching = cluster::Watching::read(variables_);
    if (watching.http_ports) watching.security = cluster::read_security(variables_);
    if (watching.security.certificates) catch_hangups();
    return roles::run_alone(job_, watching);
  }

  Verdict run_daemon() {
    refuse_unknown_command();
    catch_stop_signals();
    std::signal(SIGPIPE, SIG_IGN);  // A job outlives whatever reads its log.
    const bool is_alone = daemon_ == Daemon::kWorker && !cluster::describes_cluster(variables_);
    heed_variables(is_alone || daemon_ == Daemon::kScheduler || !job_.files.empty());
    if (is_alone) return run_alone();
    catch_hangups();
    const cluster::Environment environment = cluster::Environment::read(variables_, daemon_);
    if (daemon_ == Daemon::kScheduler) return roles::run_scheduler(job_, environment);
    const wire::Role role = daemon_ == Daemon::kWorker ? wire::Role::Worker : wire::Role::Server;
    return roles::run_node(environment.is_accelerator ? wire::Role::Accelerator : role, job_,
                           environment);
  }

  const Daemon daemon_;
  const cluster::Variables variables_;
  CLI::App app_;
  std::function<void()> action_;
  Verdict verdict_;

  roles::JobArguments job_;
  roles::CheckOptions size_;
  bool as_json_ = false;
  uint64_t rows_ = 10;
  std::string path_;
  std::string ssh_config_;
  std::string pass_;
  roles::DumpArguments dump_;
  serve::ScoringArguments scoring_;
  serve::ServingArguments serving_;
  exports::Arguments export_;
  std::vector<std::string> program_;
  draft::DraftOptions draft_;
  data::SyntheticLog log_;
};

}  // namespace

int run_program(Daemon program, int argc, char** argv) {
  // A file that may not grow is an error with a name, not a death.
  std::signal(SIGXFSZ, SIG_IGN);
  // The first process of a container gets only the signals for which it has a handler.
  for (const int signal : {SIGINT, SIGTERM}) {
    if (::getpid() == 1) std::signal(signal, end_by_signal);
  }
  Verdict verdict;
  try {
    verdict = Program(program).run(argc, argv);
  } catch (const std::exception& error) {
    verdict = Verdict::of(error);
  }
  verdict.log();
  if (caught_signal() != 0) end_by_signal(caught_signal());
  if (verdict.finished()) return 0;
  // Threads that are stuck may still be using what a normal exit would destroy.
  std::_Exit(verdict.outcome == wire::Outcome::BadInput ? 2 : 1);
}

}  // namespace flotilla
