module Mctl
  # Keeps a run with made-up variables from acting on them. This guards against
  # accidents, such as a file that writes an inventory: it is no sandbox.
  module DryRun
    # Not a StandardError, so that the file's own `rescue` lets it through.
    class Refused < Exception; end

    CPU_SECONDS = 10
    FILE_CHANGES = %i[write binwrite delete unlink rename symlink link chmod chown lchmod lchown truncate utime mkfifo].freeze
    WRITING = File::WRONLY | File::RDWR | File::CREAT | File::TRUNC

    class << self
      def start
        [STDOUT, STDERR].each { |stream| stream.reopen(File::NULL, "w") }
        STDIN.reopen(File::NULL)
        Process.setrlimit(:CPU, CPU_SECONDS) # a made-up value may keep a loop from ending
        replace_sleep
        discard_writes
        refuse(IO, :popen, :sysopen)
        refuse(Process, :spawn, :exec, :fork, :kill, :daemon)
        [TCPSocket, UDPSocket, UNIXSocket, Socket].each { |kind| refuse(kind, :new, :open) }
        %i[spawn fork].each { |name| Host.replace(name) { |*| raise Refused } }
      end

      def writing?(mode)
        mode.is_a?(Integer) ? mode.anybits?(WRITING) : mode.to_s.match?(/\A(?:[wa]|r[bt]?\+)/)
      end

      private

      def replace_sleep
        original = Kernel.method(:sleep)
        Host.replace(:sleep) { |*args| Mctl.library?(caller_locations(1, 1).first.path.to_s) ? original.call(*args) : 0 }
      end

      def discard_writes
        ignore(File, *FILE_CHANGES)
        ignore(IO, :write, :binwrite, :copy_stream)
        ignore(Dir, :mkdir, :rmdir, :delete, :unlink)
        File.prepend(Module.new do
          def initialize(path, *args, **options)
            DryRun.writing?(args.first || options[:mode]) ? super(File::NULL, "r+") : super
          end

          def chmod(*); end

          def chown(*); end
        end)
        Host.replace(:open) do |path, *args, **options, &block|
          raise Refused if path.to_s.start_with?("|")

          File.open(path, *args, **options, &block)
        end
      end

      def ignore(owner, *names)
        names.each { |name| owner.define_singleton_method(name) { |*| 0 } }
      end

      def refuse(owner, *names)
        names.each { |name| owner.define_singleton_method(name) { |*| raise Refused } }
      end
    end
  end
end
