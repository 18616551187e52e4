# What Vagrantfiles use of Vagrant besides `config`.

module Mctl
  # Makes a module accept any constant and any method.
  module Lenient
    def const_missing(name)
      const_set(name, Class.new(Anything))
    end

    def method_missing(name, *)
      return super if Node::CONVERSIONS.include?(name)

      name.to_s.end_with?("?") ? false : Anything.new
    end

    def respond_to_missing?(*)
      false
    end
  end

  # A part of Vagrant that does nothing here.
  class Anything
    extend Lenient
    include Lenient

    def initialize(*); end

    def call(*); end

    def to_s
      ""
    end

    def self.name(*args)
      super() if args.empty?
    end

    def self.method_added(_name)
      Mctl.run&.note("Ruby code that extends Vagrant has no equivalent")
    end
  end

  # Prints what a Vagrantfile has to say.
  class Console < Anything
    %i[say info detail output warn error success].each do |level|
      define_method(level) { |*words| puts words.grep(String).last }
    end

    def ask(question, options = {})
      print question
      Host.answer(hidden: options[:echo] == false).chomp
    end
  end
end

module Vagrant
  extend Mctl::Lenient
  VERSION = "2.4.9".freeze

  class << self
    def configure(_version = nil, &block)
      Mctl.run.recorder.configure(block)
    end

    def version?(*requirements)
      Gem::Requirement.new(*requirements).satisfied_by?(Gem::Version.new(VERSION))
    end

    def has_plugin?(name, _version = nil)
      return false if Mctl.run.absent.include?(name.to_s)

      Mctl.run.plugin = name.to_s
      true
    end

    def plugin(*)
      Mctl::Anything
    end

    def user_data_path
      Pathname.new(File.expand_path(Mctl::Environment.peek("VAGRANT_HOME") || "~/.vagrant.d"))
    end
    alias source_root user_data_path
  end

  module Config
    def self.run(version = nil, &block)
      Vagrant.configure(version, &block)
    end
  end

  module Errors
    class VagrantError < StandardError
      def self.error_key(*); end

      def self.error_message(text)
        define_method(:message) { text }
      end
    end

    def self.const_missing(name)
      const_set(name, Class.new(VagrantError))
    end
  end

  module UI
    Basic = Colored = Prefixed = Mctl::Console
  end

  module Util
    extend Mctl::Lenient

    class Platform
      extend Mctl::Lenient

      class << self
        def platform
          RbConfig::CONFIG["host_os"]
        end

        def linux?
          platform.include?("linux")
        end

        def darwin?
          platform.include?("darwin")
        end

        def architecture
          cpu = RbConfig::CONFIG["host_cpu"]
          { "x86_64" => "amd64", "aarch64" => "arm64" }.fetch(cpu, cpu)
        end
      end
    end

    class Which
      def self.which(program, **)
        paths = Mctl::Environment.peek("PATH").to_s.split(":").map { |dir| File.join(dir, program) }
        paths.find { |path| File.file?(path) && File.executable?(path) }
      end
    end

    module DeepMerge
      def self.deep_merge(under, over)
        under.merge(over) { |_, a, b| a.is_a?(Hash) && b.is_a?(Hash) ? deep_merge(a, b) : b }
      end
    end
  end
end

# Files reopen these classes to work around VirtualBox.
module VagrantPlugins
  extend Mctl::Lenient

  module ProviderVirtualBox
    extend Mctl::Lenient

    module Action
      extend Mctl::Lenient
      %i[Boot Customize Destroy Import Network SaneDefaults SetName].each { |name| const_missing(name) }
    end
  end
end

# The gem comes with the plugin vagrant-env, so only Vagrant's Ruby may have it.
module Dotenv
  def self.load(*paths)
    (paths.empty? ? [".env"] : paths).each { |path| Mctl.run.environment.load_file(path) }
  end
end

# Vagrantfiles outlive the Ruby that they were written for.
[File, Dir].each { |owner| owner.define_singleton_method(:exists?) { |path| owner.exist?(path) } }
if YAML.respond_to?(:unsafe_load)
  YAML.define_singleton_method(:load) do |text, *, **options|
    unsafe_load(text, **options.slice(:filename, :fallback, :symbolize_names))
  end
end
