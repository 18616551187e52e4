module Mctl
  # Watches which variables the file reads, and keeps secrets out of the result.
  # A secret is replaced by a marker, which mctl turns into a reference.
  class Environment
    SECRET_NAME = /passw|passphrase|secret|token|credential|apikey|(?:\b|_)(?:pass|pwd|pw|pat|auth|key)(?:\b|_)/i.freeze
    HARMLESS_NAME = /\A(?:PWD|SSH_AUTH_SOCK)\z|pub(?:lic)?_?key|_(?:file|path|dir|user|username|url)\z/i.freeze
    SECRET_VALUE = %r{://[^/@\s]*:[^/@\s]+@|PRIVATE KEY-----}.freeze
    SWITCH = /\A(?:true|false|yes|no|on|off|0|1|)\z/i.freeze
    # These variables describe the program that runs the file, not the lab.
    IGNORED_NAME = /\A(?:PATH|PATHEXT|OS|TERM|VAGRANT_(?:DEFAULT_PROVIDER|NO_PARALLEL|EXPERIMENTAL|HOME|CWD|DOTFILE_PATH|LOG))\z/.freeze
    MIN_SECRET_LENGTH = 8
    READ = ENV.method(:[])
    WRITE = ENV.method(:[]=)

    attr_reader :written

    def self.peek(name)
      READ.call(name)
    end

    def initialize(source, masked:, changes:)
      @source, @masked, @changes = source, masked, changes
      @variables = {}
      @written = {}
      @secrets = {}
      @values = {}
    end

    def variables
      @variables.values
    end

    def secrets
      @secrets.values
    end

    def watch
      ENV["VAGRANT_DEFAULT_PROVIDER"] ||= "libvirt"
      @hidden = ENV.to_h.select { |name, value| secret?(name, value) }
      @hidden.each_key { |name| WRITE.call(name, marker(name)) } if @masked
      @changes.each { |name, value| WRITE.call(name, value) }
      intercept(%i[[] fetch key? has_key? include? member?]) { |name| read(name) }
      intercept(%i[values_at slice]) { |*names| names.each { |name| read(name) } }
      intercept(%i[each each_pair to_h to_hash to_a select filter reject keys values]) { read_all }
      environment = self
      %i[[]= store].each { |name| ENV.define_singleton_method(name) { |key, value| environment.write(key, value) } }
    end

    def write(name, value)
      at = Mctl.run.place
      value.nil? ? written.delete(name) : written[name] = at
      if name.start_with?("ANSIBLE_")
        Mctl.run.note("#{name} is no longer set for Ansible: export it, or put it in ansible.cfg", at)
      end
      if value && secret?(name, value) && !@source.include?(value.b)
        @hidden[name] = value
        value = marker(name) if @masked
      end
      WRITE.call(name, value)
    end

    def load_file(path = ".env", *)
      return unless File.file?(path)

      Mctl.run.note("the values in #{File.basename(path)} are now fixed, secrets aside")
      File.read(path).scan(/^\s*(?:export\s+)?(\w+)\s*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))/) do |name, *values|
        write(name, values.compact.first.strip) unless READ.call(name)
      end
      nil
    end

    # Returns the marker of a secret that the file is about to use.
    def mark_secret(name)
      @secrets[name] ||= { name: name, marker: marker(name), at: Mctl.run.place }
      marker(name)
    end

    # Replaces secrets' values in the real run, whose result is used if the file fails with markers.
    def redact(text)
      @values.sort_by { |_, value| -value.size }.reduce(text) do |all, (name, value)|
        all.gsub(Mctl.text(value)) { block_given? ? yield(name) : marker(name) }
      end
    end

    # Commands inherit the environment, and may print a secret from it.
    def redact_output(output)
      return output unless output.is_a?(String)

      @hidden.each { |name, value| use_secret(name) if value.size >= MIN_SECRET_LENGTH && output.b.include?(value.b) }
      redact(Mctl.text(output))
    end

    private

    def marker(name)
      "mctlsecret#{name.unpack1('H*')}x"
    end

    def secret?(name, value)
      return false unless name.match?(/\A\w+\z/)

      value.b.match?(SECRET_VALUE) || (name.match?(SECRET_NAME) && !name.match?(HARMLESS_NAME) && !value.b.match?(SWITCH))
    end

    def intercept(methods, &watcher)
      methods.each do |name|
        original = ENV.method(name)
        ENV.define_singleton_method(name) do |*args, &block|
          watcher.call(*args) unless Mctl.library?(caller_locations(1, 1).first.path.to_s)
          original.call(*args, &block)
        end
      end
    end

    def read(name)
      return unless name.is_a?(String) && name.match?(/\A\w+\z/)

      use_secret(name) if @hidden.key?(name)
      return if written.key?(name) || name.match?(IGNORED_NAME)

      @variables[name] ||= { name: name, at: Mctl.run.place, set: !READ.call(name).nil? }
    end

    def read_all
      Mctl.run.note("the file reads the whole environment, and what it took from there is fixed as it is now")
      @hidden.each_key { |name| use_secret(name) }
    end

    def use_secret(name)
      mark_secret(name)
      @values[name] = @hidden[name] unless @masked
    end
  end
end
