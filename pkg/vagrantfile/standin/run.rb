module Mctl
  HERE = __dir__
  LIBRARIES = [HERE, *RbConfig::CONFIG.values_at("rubylibdir", "vendordir"), *Gem.path].compact.freeze

  class << self
    attr_accessor :run

    def library?(path)
      path.start_with?("<internal:", *LIBRARIES.map { |dir| "#{dir}/" })
    end

    def text(object)
      object.to_s.dup.force_encoding("UTF-8").scrub
    end
  end

  # One evaluation of the Vagrantfile. With a replay, it is a dry run.
  class Run
    attr_reader :recorder, :environment, :absent, :skipped
    attr_accessor :plugin

    def initialize(file, absent:, skipped:, replay: nil, changes: {})
      @file, @absent, @skipped, @replay = file, absent, skipped, replay
      @root = File.dirname(file)
      @notes = []
      @transcript = Hash.new { |all, key| all[key] = [] }
      @recorder = Recorder.new
      @environment = Environment.new(File.binread(file), masked: !replay.nil?, changes: changes)
    end

    def perform
      Mctl.run = self
      ARGV.replace(["up"])
      srand(1) # so that runs differ only by their variables
      environment.watch
      Host.watch
      DryRun.start if @replay
      lab = evaluate
      { lab: lab, notes: @notes.uniq, variables: environment.variables, secrets: environment.secrets, transcript: {}.merge(@transcript) }
    rescue Exception => e # also exit, abort and syntax errors
      library = e.path if e.is_a?(LoadError) && e.path !~ %r{\A[./]|\.rb\z} && !skipped.include?(e.path)
      { error: environment.redact(Mctl.text(explain(e))) { |name| "(#{name})" }, library: library, plugin: plugin }
    end

    # The innermost line of the user's own code.
    def place(frames = caller_locations)
      frame = frames.to_a.find { |f| f.path && !Mctl.library?(f.path) && File.file?(f.absolute_path || f.path) }
      return { file: Mctl.text(File.basename(@file)), line: 1 } unless frame

      { file: Mctl.text(File.expand_path(frame.path).delete_prefix("#{@root}/")), line: frame.lineno }
    end

    def note(text, at = place)
      @notes << { at: at, text: Mctl.text(text) }
      nil
    end

    # Runs the block and records its results. A dry run replays the recorded results instead.
    def once(kind)
      key = [kind, place]
      return yield.tap { |result| @transcript[key] << result.map { |part| environment.redact_output(part) } } unless @replay

      results = @replay.fetch(key) { raise DryRun::Refused }
      results.size > 1 ? results.shift : results.first
    end

    private

    def evaluate
      begin
        load @file
      rescue SystemExit => e
        raise unless e.success? && recorder.configured?

        note("the file exits here, so the rest of it was not read", place(e.backtrace_locations))
      end
      recorder.lab.merge(serial: serial)
    end

    def serial
      environment.written["VAGRANT_NO_PARALLEL"] || (place([]) if ARGV.include?("--no-parallel"))
    end

    def explain(error)
      return error.message.gsub("#{@root}/", "") if error.is_a?(SyntaxError)

      at = place(error.backtrace_locations)
      reason = error.message.strip
      reason = reason.lines.first.strip[0, 200] if error.is_a?(NameError)
      reason = ["the file exits here", (reason unless reason == "exit")].compact.join(": ") if error.is_a?(SystemExit)
      unset = environment.variables.reject { |v| v[:set] }.map { |v| v[:name] }
      [
        "#{at[:file]}:#{at[:line]}: #{reason}",
        ("It read variables that are not set: #{unset.join(', ')}" if unset.any?),
        ("It needs Ruby libraries that are not installed: #{skipped.join(', ')}" if skipped.any?)
      ].compact.join("\n  ")
    end
  end
end
