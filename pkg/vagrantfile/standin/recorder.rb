module Mctl
  # An assignment or a method call in the file, with the calls that its block made.
  Call = Struct.new(:path, :args, :at, :scope, :body, :block, :machine)

  # The calls that one block has made on its argument.
  class Scope
    attr_reader :calls, :parent, :collections

    # The collections are the settings that begin as an empty Hash.
    def initialize(parent = nil, collections: [])
      @calls = []
      @collections = collections
      @parent = parent
    end

    def root(path = nil)
      Node.new(self, path)
    end

    def close
      @closed = true
      self
    end

    # A machine's block may write to the `config` around it. Vagrant keeps that for
    # the machines that follow. Only the latest pass over a line is kept here, so
    # that a loop does not give its last machine the addresses of all.
    def add(path, args, body: nil, block: nil)
      call = Call.new(path, args, Mctl.run.place, object_id, body, block)
      if @closed
        call.machine = Mctl.run.recorder.current
        calls.reject! { |old| old.machine && old.machine != call.machine && old.at == call.at }
        Mctl.run.recorder.note_outer_config(self, call)
      end
      calls << call
      nil
    end

    def setting(path)
      calls.reverse_each.find { |call| call.path == "#{path}=" } || parent&.setting(path)
    end
  end

  # Stands for `config` and everything under it, and takes any method.
  class Node
    COLLECTIONS = %w[groups host_vars extra_vars env].freeze
    CONVERSIONS = %i[to_a to_ary to_hash to_str to_io to_int to_proc to_path].freeze

    def initialize(scope, path)
      @scope = scope
      @path = path
    end

    def respond_to_missing?(name, _private)
      !CONVERSIONS.include?(name)
    end

    def method_missing(name, *args, &block)
      return super if CONVERSIONS.include?(name)

      path = [@path, name].compact.join(".")
      case path
      when "vm.define" then Mctl.run.recorder.define(*args, &block)
      when "vm.defined_vms" then Mctl.run.recorder.names.to_h { |machine| [machine.to_sym, self] }
      when "vm.defined_vm_keys" then Mctl.run.recorder.names.map(&:to_sym)
      when "env.enable", "env.load" then Mctl.run.environment.load_file(*args) # the plugin vagrant-env
      when "vm.provider" then @scope.add(path, args, block: block)
      when "vm.provision" then with_body(path, args, block)
      # A block without an argument is for the old triggers plugin, and is the action itself.
      when "trigger.before", "trigger.after" then with_body(path, args, (block unless block&.arity&.zero?))
      else other(path, name.to_s, args, block)
      end
    end

    def [](key)
      method_missing(key.to_s)
    end

    def []=(key, value)
      method_missing("#{key}=", value)
    end

    def to_s
      ""
    end

    def inspect
      @path || "config"
    end

    private

    def with_body(path, args, block)
      body = Scope.new(collections: COLLECTIONS)
      block&.call(body.root)
      @scope.add(path, snapshot(args), body: body.calls)
    end

    def other(path, name, args, block)
      return @scope.add(path, args) if name.end_with?("=")
      return @scope.add(path, snapshot(args)) if block || !args.empty?

      @scope.add("#{path}=", [{}]) if @scope.collections.include?(path) && !@scope.setting(path)
      known = @scope.setting(path)
      known ? known.args.first : Node.new(@scope, path)
    end

    # Options are copied when they are passed. What is inside them, and whatever
    # is assigned, may still change until all machines are defined.
    def snapshot(args)
      args.map { |arg| arg.is_a?(Hash) ? arg.dup : arg }
    end
  end

  # Runs the file's blocks in Vagrant's order, and lists each machine's calls.
  class Recorder
    MAX_MACHINES = 1000
    MAX_DEPTH = 40
    Machine = Struct.new(:name, :at, :options, :blocks)

    attr_reader :current

    def initialize
      @configures = []
      @machines = {}
    end

    def configure(block)
      @at ||= Mctl.run.place
      @configures << block if block
      nil
    end

    def configured?
      !@at.nil?
    end

    def names
      @machines.keys
    end

    def define(name, options = nil, &block)
      return Mctl.run.note("a machine that is defined inside another block is left out, as Vagrant leaves it out") if current

      machine = @machines[name.to_s] ||= Machine.new(name.to_s, Mctl.run.place, {}, [])
      raise "there are more than #{MAX_MACHINES} machines" if @machines.size > MAX_MACHINES

      machine.options.merge!(options || {})
      machine.blocks << block if block
      nil
    end

    def note_outer_config(scope, call)
      return unless @machines.size > 1 && @defining && @shared.include?(scope)

      Mctl.run.note("this is inside a machine's block but uses the outer config, so it also applies to the machines that follow", call.at)
    end

    def lab
      raise "the file never calls Vagrant.configure" unless configured?

      @shared = []
      # A block may load a file that adds another.
      @shared << scope_of(@configures.shift, @shared.last) until @configures.empty?
      @machines["default"] = Machine.new("default", @at, {}, []) if @machines.empty?
      machines = @machines.values.map { |machine| [machine, calls_of(machine)] }
      { at: @at, machines: machines.map { |m, calls| { name: plain(m.name), at: m.at, options: plain(m.options), calls: export(calls) } } }
    end

    private

    def scope_of(block, parent)
      scope = Scope.new(parent)
      block.call(scope.root)
      scope.close
    end

    def calls_of(machine)
      @current = machine.name
      @defining = true
      scopes = machine.blocks.each_with_object(@shared.dup) { |block, all| all << scope_of(block, all.last) }
      @defining = false
      provided = providers(scopes)
      (scopes + provided).flat_map(&:calls)
    end

    # The block for libvirt is used, or else VirtualBox's, or else the first one.
    # Beside a block for libvirt, VirtualBox's can still give sizes.
    def providers(scopes)
      blocks = scopes.flat_map(&:calls).select { |call| call.path == "vm.provider" && call.block }.group_by { |call| call.args.first.to_s }
      chosen = %w[libvirt virtualbox] & blocks.keys
      chosen = blocks.keys.first(1) if chosen.empty?
      blocks.flat_map do |name, calls|
        next calls.flat_map { |call| run_provider_block(name, call, scopes.last, name == chosen.first) } if chosen.include?(name)

        calls.each { |call| Mctl.run.note("the block for the provider #{name} is left out", call.at) }
        []
      end
    end

    def run_provider_block(name, call, parent, decides)
      settings = Scope.new
      override = Scope.new(parent)
      arguments = [settings.root("provider.#{name}"), override.root]
      begin
        call.block.call(*(call.block.lambda? ? arguments.first(call.block.arity.abs) : arguments))
      rescue StandardError, SystemExit => e
        raise if name == "libvirt"

        Mctl.run.note("the block for the provider #{name} fails here (#{e.class}), and the rest of it is left out", Mctl.run.place(e.backtrace_locations))
      end
      return [settings, override] if decides

      override.calls.each { |c| Mctl.run.note("an override for #{name} is left out, since there is a block for libvirt", c.at) }
      [settings]
    end

    def export(calls)
      calls.to_a.map { |call| { path: plain(call.path), args: plain(call.args), at: call.at, scope: call.scope, body: export(call.body) } }
    end

    def plain(object, depth = 0)
      raise "a value contains itself, or is nested too deeply" if depth > MAX_DEPTH

      case object
      when nil, true, false, Integer then object
      when Float then object.finite? ? object : object.to_s
      when Hash then object.to_h { |key, item| [plain(key.to_s), plain(item, depth + 1)] }
      when Array, Set then object.map { |item| plain(item, depth + 1) }
      when Regexp then plain("/#{object.source}/")
      when Node, Proc then nil
      else Mctl.run.environment.redact(Mctl.text(object))
      end
    end
  end
end
