module Mctl
  # Watches what the file does on the host: commands, prompts and libraries.
  module Host
    RUNS_VAGRANT = %r{(?:\A|[;&|(]|\bsudo)\s*(?:\w+=\S*\s+)*(?:\S*/)?vagrant(?:\s|\z)}.freeze
    INSTALLER_LINES = 10
    MAX_QUESTIONS = 50
    SYSTEM = Kernel.method(:system)
    BACKTICKS = Kernel.method(:`)
    GETS = STDIN.method(:gets)

    class << self
      attr_accessor :printed

      def watch
        watch_commands
        watch_prompts
        watch_libraries
        hide_vagrant_state
      end

      # Replaces a function both as `name` and as `Kernel.name`.
      def replace(name, &body)
        Kernel.define_method(name, &body)
        Kernel.send(:module_function, name)
      end

      def command(args, skipped)
        line = Mctl.text(args.reject { |arg| arg.is_a?(Hash) }.join(" "))
        if line.match?(RUNS_VAGRANT)
          Mctl.run.note("a command that calls vagrant was not run")
          @called_vagrant = Mctl.run.place
          result, status = skipped, 0
        else
          Mctl.run.note("the command #{line.split.grep_v(/=/).first} ran once, during the import; mctl does not run it again")
          result, status = Mctl.run.once(:command) { [yield, $?&.exitstatus || 127] }
        end
        SYSTEM.call("/bin/sh", "-c", "exit #{status}") # only a process can set $?
        result.dup
      end

      # An installer of plugins tends to end by asking for another start.
      def in_installer?
        at = Mctl.run.place
        @called_vagrant && @called_vagrant[:file] == at[:file] && (at[:line] - @called_vagrant[:line]).between?(0, INSTALLER_LINES)
      end

      def answer(hidden: false)
        @questions = @questions.to_i + 1
        raise "the file keeps asking for input; run the import in a terminal" if @questions > MAX_QUESTIONS

        if hidden || @quiet || printed.to_s.b.match?(Environment::SECRET_NAME)
          puts "(not asked: the machinefile will take it from the environment)"
          return "#{Mctl.run.environment.mark_secret("ANSWER_#{@questions}")}\n"
        end
        Mctl.run.note("the file asks a question, and the answer (an empty one without a terminal) is now fixed")
        Mctl.run.once(:answer) { [GETS.call || "\n".tap { puts }] }.first.dup
      end

      def without_echo
        @quiet = true
        yield STDIN
      ensure
        @quiet = false
      end

      private

      def watch_commands
        replace(:system) { |*args, **options| Host.command(args, true) { SYSTEM.call(*args, **options) } }
        replace(:`) do |line|
          Host.command([line], "") do
            BACKTICKS.call(line)
          rescue Errno::ENOENT
            "" # such as VBoxManage, which a host for libvirt need not have
          end
        end
        replace(:exec) do |*args|
          raise "the file hands over to another program with exec" unless args.join(" ").match?(RUNS_VAGRANT)

          Host.command(args, true)
        end
        %i[exit abort].each do |name|
          original = Kernel.method(name)
          replace(name) { |*args| Host.in_installer? ? Mctl.run.note("#{name} after a call of vagrant was passed over") : original.call(*args) }
        end
      end

      def watch_prompts
        STDOUT.sync = true
        [STDOUT, STDERR].each do |stream|
          stream.define_singleton_method(:write) do |*texts|
            Host.printed = texts.join unless texts.join.b.strip.empty?
            super(*texts)
          end
        end
        %i[gets readline].each do |name|
          ask = proc { |*, chomp: false| chomp ? Host.answer.chomp : Host.answer }
          replace(name, &ask)
          STDIN.define_singleton_method(name, &ask)
        end
        STDIN.define_singleton_method(:getch) { |*| Host.answer[0] }
        STDIN.define_singleton_method(:noecho) { |&block| Host.without_echo(&block) }
        STDIN.define_singleton_method(:getpass) { |*| Host.answer(hidden: true).chomp }
        IO.define_singleton_method(:console) { |*| STDIN }
      end

      # A file that asks whether its machines exist should describe new ones.
      def hide_vagrant_state
        %i[exist? file?].each do |name|
          original = File.method(name)
          File.define_singleton_method(name) do |path|
            next original.call(path) unless path.to_s.b.match?(%r{\.vagrant/machines/.*/(?:id|action_provision)\z})

            Mctl.run.note("the file asks whether Vagrant has made or provisioned a machine, and was told no")
            false
          end
        end
      end

      # Where Vagrant is installed as a gem, it would load over the stand-in.
      def watch_libraries
        Object.prepend(Module.new do
          private def require(name)
            return true if name.to_s.match?(/\Avagrant(?:\z|[-\/])/) && $LOAD_PATH.all? { |dir| Mctl.library?("#{dir}/") || !File.file?("#{dir}/#{name}.rb") }
            return true if name == "dotenv"
            return Dotenv.load && true if name == "dotenv/load"
            return super unless Mctl.run.skipped.include?(name)

            Mctl.run.note("the Ruby library #{name} is not installed, and the file was read without it")
          end
        end)
      end
    end
  end
end
