# Usage: ruby main.rb VAGRANTFILE RESULT
#
# Runs a Vagrantfile against the stand-in, and writes what it asked for to RESULT
# as JSON. It runs once for real. Then it is run again, without side effects,
# with other values for the environment variables that it read, so that mctl can
# see where each of them goes.

# Vagrantfiles use these without asking, because Vagrant has loaded them.
%w[json yaml pathname fileutils ipaddr set shellwords socket etc rbconfig timeout io/console].each { |name| require name }
{
  Base64: "base64", CGI: "cgi", Date: "date", Digest: "digest", ERB: "erb", Logger: "logger", Net: "net/http",
  Open3: "open3", OpenSSL: "openssl", OpenStruct: "ostruct", Resolv: "resolv", SecureRandom: "securerandom",
  Tempfile: "tempfile", URI: "uri"
}.each { |constant, name| Object.autoload(constant, name) unless Object.const_defined?(constant) }

%w[run recorder vagrant environment host dry_run].each { |name| require_relative name }

module Mctl
  MAX_VARIABLES = 60
  MAX_TRIES = 8
  PROBES = { text: "mctlprobe", number: "23" }.freeze

  # A Vagrantfile defines constants and globals, so each run has a process.
  def self.attempt(file, **options)
    reader, writer = IO.pipe
    child = fork do
      reader.close
      writer.write(Marshal.dump(Run.new(file, **options).perform))
      [STDOUT, STDERR, writer].each(&:flush)
      exit!(0)
    end
    writer.close
    output = reader.read
    reader.close
    Process.wait(child)
    child = nil
    output.empty? ? { error: "#{File.basename(file)} ended Ruby before it was read to its end" } : Marshal.load(output)
  ensure
    Process.kill("KILL", child) if child
  end

  # Every plugin counts as installed and every library is looked for. If the file
  # fails, it may get further with a library skipped or a plugin absent.
  def self.first_success(file)
    assumed = { absent: [], skipped: [] }
    first = nil
    MAX_TRIES.times do
      run = attempt(file, **assumed)
      return [run, assumed] unless run[:error]

      first = run if first.nil? || first[:library]
      if run[:library] then assumed[:skipped] << run[:library]
      elsif run[:plugin] then assumed[:absent] << run[:plugin]
      else break
      end
    end
    [first, assumed]
  end

  def self.examine(file)
    real, assumed = first_success(file)
    return real.slice(:error) if real[:error]

    dry_run = ->(changes) { attempt(file, replay: real[:transcript], changes: changes, **assumed) }
    masked = real[:secrets].empty? ? real : dry_run.call({})
    if masked[:error]
      masked = real
      warning = "the file needs this secret's real value: that was taken out, but not what was computed from it, so check before you share the machinefile"
      real[:secrets].each { |secret| real[:notes] << { at: secret[:at], text: warning } }
    end
    variables = real[:variables].each_with_index.map do |variable, i|
      values = i < MAX_VARIABLES ? PROBES.merge(variable[:set] ? { unset: nil } : {}) : {}
      trials = values.transform_values { |value| { value: value, lab: dry_run.call(variable[:name] => value)[:lab] } }
      variable.merge(trials)
    end
    { lab: masked[:lab], notes: real[:notes], variables: variables, secrets: real[:secrets] | masked[:secrets] }
  end
end

Signal.trap("INT") { exit(130) }
file, result = ARGV
File.write(result, JSON.generate(Mctl.examine(file), max_nesting: false))
