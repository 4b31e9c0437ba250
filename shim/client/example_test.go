package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/edera-shim/edera/shim/client"
)

// Take a snapshot of a running pod. The program runs as root on the pod's node.
func ExampleFind() {
	pod, err := client.Find("default/agent")
	if err != nil {
		log.Fatal(err)
	}
	pod.Step = func(step string) { log.Print(step) }
	result, err := pod.Snapshot(context.Background(), "before-upgrade")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the pod was frozen for", time.Duration(result.GetPauseNanos()))
}

// Print what each restricted pod has been refused.
func ExampleList() {
	pods, err := client.List()
	if err != nil {
		log.Fatal(err)
	}
	for _, pod := range pods {
		if !pod.Pod.Restricted {
			continue
		}
		denials, err := pod.Denials(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		for _, denial := range denials.GetDenials() {
			fmt.Println(pod.Pod.Name, denial.GetTarget(), denial.GetReason())
		}
	}
}

// Give a pod a capability for the length of one task.
func ExampleClient_Hold() {
	pod, err := client.Find("default/agent")
	if err != nil {
		log.Fatal(err)
	}
	err = pod.Hold(context.Background(), []string{"pypi"}, func() error {
		fmt.Println("the pod can reach its package index until this function returns")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
