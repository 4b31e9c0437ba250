package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/pool"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/census"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(namespace+"_"+name, help, labels, nil)
}

var (
	zonesGauge     = gauge("zones", "Zones that have a domain.", "virt_backend")
	memoryGauge    = gauge("zone_memory_bytes", "Memory of zones: private, or shared through a keeper.", "kind")
	keeperGauge    = gauge("keeper_memory_bytes", "Memory that keepers hold.")
	sparesGauge    = gauge("pool_spares", "Booted domains that wait for a pod.")
	totalGauge     = gauge("xen_memory_bytes", "Total memory of the machine.")
	availableGauge = gauge("xen_available_bytes", "Free memory that is not reserved for any domain.")
	sizeGauge      = gauge("store_size_bytes", "Size of the store's filesystem.")
	usedGauge      = gauge("store_used_bytes", "Space in use on the store's filesystem.")
	promisedGauge  = gauge("store_promised_bytes", "Free space of the store that zones and other work have reserved.")
	snapshotsGauge = gauge("snapshots", "Snapshots in the store.")
)

// State is a Prometheus collector that reads the current state of Xen and the store.
type State struct {
	Machine   host.Machine
	Config    config.Config
	Snapshots snapshot.Catalog
}

// Describe implements prometheus.Collector.
func (State) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		zonesGauge, memoryGauge, keeperGauge, sparesGauge, totalGauge, availableGauge,
		sizeGauge, usedGauge, promisedGauge, snapshotsGauge,
	} {
		out <- d
	}
}

type setter func(gauge *prometheus.Desc, value float64, labels ...string)

// Collect implements prometheus.Collector.
func (s State) Collect(out chan<- prometheus.Metric) {
	set := func(gauge *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...)
	}
	if err := s.zones(set); err != nil {
		out <- prometheus.NewInvalidMetric(zonesGauge, err)
	}
	if err := s.store(set); err != nil {
		out <- prometheus.NewInvalidMetric(sizeGauge, err)
	}
}

func (s State) zones(set setter) error {
	h, err := s.Machine.OpenHypervisor()
	if err != nil {
		return err
	}
	defer h.Close()
	host, err := h.Host()
	if err != nil {
		return err
	}
	set(totalGauge, float64(host.Memory))
	memory, err := ledger.Memory{Config: s.Config, Hypervisor: h}.Node()
	if err != nil {
		return err
	}
	set(availableGauge, float64(memory.Free.Minus(memory.Promised)))

	zones, err := census.Zones(h, s.Config, "")
	if err != nil {
		return err
	}
	var private, shared quantity.Bytes
	counts := map[hypervisor.Mode]float64{hypervisor.PV: 0, hypervisor.PVH: 0}
	for _, z := range zones {
		private += z.PrivateBytes
		shared += z.SharedBytes
		if z.DomainID != 0 {
			counts[z.Mode]++
		}
	}
	for mode, count := range counts {
		set(zonesGauge, count, string(mode))
	}
	set(memoryGauge, float64(private), "private")
	set(memoryGauge, float64(shared), "shared")

	spares, err := pool.Pool{Config: s.Config}.Ready()
	if err != nil {
		return err
	}
	set(sparesGauge, float64(spares))

	kept, err := keeper.Keepers{Hypervisor: h, Config: s.Config}.Memory()
	if err != nil {
		return err
	}
	set(keeperGauge, float64(kept))
	return nil
}

func (s State) store(set setter) error {
	size, free, err := block.Space(s.Snapshots.Path())
	if err != nil {
		return err
	}
	set(sizeGauge, float64(size))
	set(usedGauge, float64(size-free))
	promised, err := ledger.Space{Config: s.Config}.Promised()
	if err != nil {
		return err
	}
	set(promisedGauge, float64(promised))
	namespaces, err := s.Snapshots.Namespaces()
	if err != nil {
		return err
	}
	var count int
	for _, namespace := range namespaces {
		names, err := s.Snapshots.Names(namespace)
		if err != nil {
			return err
		}
		count += len(names)
	}
	set(snapshotsGauge, float64(count))
	return nil
}
