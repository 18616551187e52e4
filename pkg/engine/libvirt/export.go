package libvirt

import (
	"context"
	"errors"
	"io"
	"net"

	"mctl/pkg/engine"
	"mctl/pkg/engine/libvirt/hypervisor"
	"mctl/pkg/model"
)

const exportVolume = "package.qcow2"

func (l lab) StartCopy(ctx context.Context, source string, copied model.Spec) error {
	domain, err := l.domainSpec(ctx, engine.Definition{Machine: copied})
	if err != nil {
		return err
	}
	if err := l.hv.DefineSealed(ctx, domain); err != nil {
		return err
	}
	pool := domain.Pool
	if err := pool.Flatten(ctx, l.volume(copied, hypervisor.RootVolume), l.owner.Volume(source, hypervisor.RootVolume), hypervisor.SmallClusters); err != nil {
		return err
	}
	if err := pool.EnsureFile(ctx, l.volume(copied, hypervisor.ConsoleVolume)); err != nil {
		return err
	}
	if !copied.Image.Box { // without its seed, cloud-init would replace the pinned host key
		seed, _, err := pool.Read(ctx, l.owner.Volume(source, hypervisor.SeedVolume), 0)
		if err == nil {
			err = pool.Write(ctx, l.volume(copied, hypervisor.SeedVolume), seed)
		}
		if err != nil {
			return err
		}
	}
	return l.Start(ctx, copied)
}

func (l lab) DialCopy(ctx context.Context, copied model.Spec) (net.Conn, error) {
	present, err := l.hv.UserNet(ctx, copied.UUID)
	if err != nil {
		return nil, err
	}
	if len(present.Forwards) == 0 {
		return nil, errors.New("QEMU forwards no port to it")
	}
	return dialForward(ctx, l.hv, copied, present.Forwards[0].Host.String())
}

func (l lab) Export(ctx context.Context, m model.Spec, to io.WriterAt, label string) error {
	pool, err := l.pool(ctx)
	if err != nil {
		return err
	}
	if err := pool.Flatten(ctx, l.volume(m, exportVolume), l.volume(m, hypervisor.RootVolume), hypervisor.UsualClusters); err != nil {
		return err
	}
	return pool.Download(ctx, l.volume(m, exportVolume), to, label)
}
