package main

// A part is a piece of "make test-all" that can run alone.
type part struct {
	name, about string
	suite       *suite
	// tests picks from the suite. Each is the name of a file or of a top-level test, and may contain "*".
	tests []string
	node  nodeKind
}

// maxMinutes is how long a part may take in the emulator. The report marks one that should be split.
const maxMinutes = 20

// nodeKind says what a part needs of the dev node.
type nodeKind int

const (
	// noNode is for a part that needs none or boots its own. No node is up when it starts.
	noNode nodeKind = iota
	plainNode
	// suitesNode also has critest, shimtest, SPIRE and the large images.
	suitesNode
	// realisticNode is that of "devnode up --realistic".
	realisticNode
	// clusterNode is the node of a dev cluster.
	clusterNode
)

// isOrdinary reports whether a node of this kind can serve the parts of the other such kind too.
func (k nodeKind) isOrdinary() bool { return k == plainNode || k == suitesNode }

var everything = []string{"*"}

// parts lists the parts in the order in which they run.
var parts = []part{
	{"lint", "the linters", lint, nil, noNode},
	{"unit", "the tests that need no Xen", unit, nil, noNode},
	{"console", "the console in Chromium, with a fake node", console, nil, noNode},
	{"interpreter", "the code interpreter with real kernels", interpreter, nil, noNode},
	{"controller", "the controller against an API server", controller, everything, noNode},

	{"core", "the hypervisor's contract, ctr, refused pods and the pool", e2e, []string{
		"Test*Contract", "TestCtrRun", "TestRefusedPods", "TestMachineWithoutXen", "pool_test.go",
	}, plainNode},
	{"pod", "containers, stdio, network and volumes, on PV and PVH", e2e, []string{"pod_test.go"}, plainNode},
	{"resources", "memory, sizes, privileges and other networks", e2e, []string{
		"elastic_test.go", "resources_test.go", "privileged_test.go", "network_test.go",
	}, plainNode},
	{"meshes", "service meshes and a second interface", e2e, []string{"mesh_test.go"}, plainNode},
	{"requests", "requests, limits and rates beside greedy neighbours", e2e, []string{"requests_test.go", "shares_test.go"}, plainNode},
	{"crowd", "more idle pods than the node has memory for", e2e, []string{"crowd_test.go"}, plainNode},
	{"runtimes", "Java and Node.js with their default flags", e2e, []string{"runtimes_test.go"}, suitesNode},
	{"hostile", "hostile kernels and archives, and the helpers' credentials", e2e, []string{"hostile_test.go"}, plainNode},
	{"realistic", "edera selftest, on a node that is set up as real ones are", e2e, []string{"selftest_test.go"}, realisticNode},
	{"volumes", "images, layers and volumes", e2e, []string{
		"images_test.go", "TestVolumesOfAChild", "TestWritableVolumesResumeButDoNotFork",
	}, plainNode},
	{"volumes-files", "a share with many small files", e2e, []string{"TestManySmallFiles"}, plainNode},
	{"locks", "locks on a share, and a probe that times out", e2e, []string{"locks_test.go", "exec_timeout_test.go"}, plainNode},
	{"snapshots", "suspend, resume, fork, restore and forks of forks", e2e, []string{
		"restore_test.go", "fork_test.go",
	}, plainNode},
	{"rollback", "rollbacks, and children that shed memory", e2e, []string{"TestRollback*", "shed_test.go"}, plainNode},
	{"standby", "sandboxes from standby pods", e2e, []string{"TestSandboxesFromStandbyPods"}, plainNode},
	{"rollback-hundred", "a hundred rollbacks of one pod", e2e, []string{"TestHundredRollbacks"}, plainNode},
	{"snapshots-travel", "archives, registries, checkpoints and snapshots that fail", e2e, []string{
		"travel_test.go", "TestFullStore", "TestInterruptedSnapshots",
	}, plainNode},
	{"failures", "zones, shims and daemons that die", e2e, []string{
		"TestKernelPanic", "TestAbandoned*", "TestShimKilledWhileRunning", "TestShimThatContainerdHasForgotten",
		"recovery_test.go",
	}, plainNode},
	{"lost-work", "pods that are stopped, connections, clocks and daemons with mistakes", e2e, []string{
		"stop_test.go", "daemon_test.go", "kept_egress_test.go", "kept_restore_test.go",
	}, plainNode},
	{"lost-work-store", "a store that fills up", e2e, []string{"store_test.go"}, plainNode},
	{"lost-work-memory", "a node that is short of memory", e2e, []string{"kept_memory_test.go"}, plainNode},
	{"agent", "an agent's work with apt, pip, npm and gcc, in a fork", e2e, []string{"agent_test.go"}, suitesNode},
	{"frames", "forks that share physical memory", e2e, []string{"frames_test.go"}, suitesNode},
	{"frames-large", "a shared heap of 1.5 GiB", e2e, []string{"keeper_size_test.go"}, plainNode},
	{"capabilities", "capabilities and identities", e2e, []string{
		"capability_test.go", "grants_test.go", "identity_test.go",
	}, suitesNode},
	{"shimtest", "containerd's shimtest", e2e, []string{"TestShimConformance"}, suitesNode},
	{"critest", "critest: pods, images, networking and streaming", e2e, []string{"TestCRIConformance"}, suitesNode},
	{"critest-containers", "critest: containers", e2e, []string{"TestCRIConformanceOfContainers"}, suitesNode},
	{"critest-security", "critest: security contexts", e2e, []string{"TestCRIConformanceOfSecurity"}, suitesNode},
	{"critest-runc", "all of critest with runc", e2e, []string{"TestCRIConformanceOfRunc"}, suitesNode},
	{"power-cut", "a cut of the node's power during a snapshot", powerCut, []string{"TestPowerCut"}, plainNode},
	{"lts", "the core tests beside containerd's long-term release", onLTS, everything, plainNode},

	{"api", "the Python SDK, and the clients of E2B and MCP", api, apiClients, plainNode},
	{"api-lost-work", "timeouts, failures and turns", api, []string{"test_kept*"}, plainNode},
	{"api-standby", "standby pods and rollbacks, through the SDK", api, []string{"test_standby.py"}, plainNode},
	{"api-resources", "Java, Node.js and OOM kills in sandboxes", api, []string{"test_resources.py"}, suitesNode},
	{"api-commands", "commands, files, changes and names", api, []string{
		"test_work_commands.py", "test_work_files.py", "test_work_rollouts.py",
	}, plainNode},
	{"api-work", "directories, terminals, builds and code through the SDK, and the examples", api, []string{
		"test_work_sdk.py", "test_work_examples.py",
	}, plainNode},
	{"api-templates", "chosen images, warm starts, and builds by E2B's clients", api, []string{
		"test_work_templates.py",
	}, plainNode},
	{"api-interpreter", "the shipped templates, nested containers and MCP's conformance", api, []string{
		"test_work_interpreter.py", "test_work_privileged.py", "test_work_mcp.py",
	}, plainNode},
	{"api-console", "the console in Chromium, previews and edera sandbox", api, []string{"test_console.py"}, plainNode},
	{"api-programs", "the manual's two programs", api, []string{"test_programs.py"}, plainNode},
	{"api-wide", "a fork with 25 children", api, []string{"test_wide"}, plainNode},
	{"api-deep", "ten forks in a line, and restarts during a fork", api, []string{
		"test_deep", "test_restart_in_mid_fork",
	}, plainNode},

	{"kubernetes", "workloads under a real kubelet", kubernetes, []string{
		"main_test.go", "resources_test.go", "workloads_test.go", "agentsandbox_test.go",
	}, clusterNode},
	{"kubernetes-states", "pods that keep their memory or are forked, and a strict namespace", kubernetes, []string{
		"state_test.go", "templates_test.go",
	}, clusterNode},
	{"kubernetes-kubelet", "silent zones, and containerd's restart", kubernetes, []string{"kubelet_test.go"}, clusterNode},
	{"kubernetes-storage", "ephemeral storage, and a full store", kubernetes, []string{"storage_test.go"}, clusterNode},
	{"kubernetes-grants", "warm pools, and a node that is cut off", kubernetes, []string{
		"warmpool_test.go", "capabilities_test.go",
	}, clusterNode},
	{"kubernetes-identity", "SVIDs on two nodes in turn", kubernetes, []string{"identity_test.go"}, clusterNode},
	{"kubernetes-move", "a pod that keeps its memory through a drain, on another node", kubernetes, []string{
		"move_test.go",
	}, clusterNode},
	{"kubernetes-api", "the part api, on a cluster", api, apiClients, clusterNode},
	{"kubernetes-lost-work", "timeouts, failures and turns, on a cluster", api, []string{"test_kept.py"}, clusterNode},
	{"kubernetes-drain", "sandboxes through a drain, a deleted pod and a backup, and the command line", api, []string{
		"test_kept_*",
	}, clusterNode},
	{"kubernetes-standby", "the part api-standby, on a cluster", api, []string{"test_standby.py"}, clusterNode},
	{"kubernetes-work", "the tree search, chosen images and warm starts, on a cluster", api, []string{
		"test_work_examples.py", "test_a_key_chooses*", "test_a_warm_template*",
	}, clusterNode},
	{"kubernetes-console", "the part api-console, on a cluster", api, []string{"test_console.py"}, clusterNode},
	{"kubernetes-programs", "the part api-programs, on a cluster", api, []string{"test_programs.py"}, clusterNode},
	{"kubernetes-wide", "the part api-wide, on a cluster", api, []string{"test_wide"}, clusterNode},
	{"kubernetes-deep", "ten forks in a line, on a cluster", api, []string{"test_deep"}, clusterNode},
	{"kubernetes-failures", "resources, restarts, and a node that is replaced", api, []string{
		"test_cluster.py", "test_restart_in_mid_fork",
	}, clusterNode},

	{"upgrade", "an upgrade from the first release, with its stored data", upgrade, everything, noNode},
	{"dist", "a release's files, and its image with a BIOS", release, []string{"test_files.py", "test_bios"}, noNode},
	{"dist-chart", "the image with UEFI, and the Helm chart", release, []string{"test_uefi_and_chart"}, noNode},
	{"dist-package", "the Debian package", release, []string{"test_package.py"}, noNode},
	{"dist-manual", "the README and the quick start, as written", release, []string{"test_manual.py"}, noNode},
}

var apiClients = []string{"test_sdk.py", "test_clients.py"}
