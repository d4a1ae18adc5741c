package ops

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime/multipart"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// trial is a running "try", whose home and temporary folder are one that starts empty.
type trial struct {
	*rig.Process
	home string
}

func startTry(t *testing.T, lastLine string, args ...string) trial {
	t.Helper()
	home := filepath.Join(rig.Dir(t), "Ann's home")
	rig.Must(t, os.Mkdir(home, 0o700))
	binary := rig.Caddy(t)
	p := rig.NewProcess(t, filepath.Join(rig.Dir(t), "try.log"), func() *exec.Cmd {
		command := exec.Command(binary, append([]string{"scanmeter", "try", "--listen", rig.Address(t)}, args...)...)
		// Kubernetes is no reason to refuse a store that is meant to vanish.
		command.Dir, command.Env = home, []string{"HOME=" + home, "TMPDIR=" + home, "KUBERNETES_SERVICE_HOST=set", "GORACE=atexit_sleep_ms=0"}
		return command
	})
	p.Launch()
	rig.Eventually(t, time.Minute, "try has printed its tour", func() bool { return strings.HasSuffix(p.Log(), lastLine) || !p.Alive() })
	return trial{p, home}
}

func (r trial) end(t *testing.T, signal syscall.Signal) {
	t.Helper()
	r.Signal(signal)
	rig.Equal(t, "the exit code", r.Wait(), 0)
	left, err := os.ReadDir(r.home)
	if err != nil || len(left) > 0 {
		t.Errorf("try left %v behind (%v)", left, err)
	}
}

type tour struct {
	URL, Dashboard, Key, Sample string
	Scans                       int
	Examples                    []struct{ Command string }
}

func (r trial) tour(t *testing.T) (told tour) {
	t.Helper()
	rig.Must(t, json.Unmarshal([]byte(r.Log()), &told))
	return told
}

func TestTryChargesRealImagesOnlyAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	running := startTry(t, "\n}\n", "--json")
	told, printed, client := running.tour(t), running.Log(), rig.NewClient(t)
	send := func(r rig.Request) *rig.Response {
		answer, err := rig.Send(client, told.URL, r)
		rig.Must(t, err)
		return answer
	}
	image, err := os.ReadFile(told.Sample)
	rig.Must(t, err)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	rig.Must(t, form.WriteField("language", "en"))
	part, err := form.CreateFormFile("file", "sample.png")
	rig.Must(t, err)
	_, err = part.Write(image)
	rig.Must(t, errors.Join(err, form.Close()))

	rig.Equal(t, "without the key", send(rig.Request{Body: image}).Status, http.StatusUnauthorized)
	for _, notAnImage := range [][]byte{nil, []byte("text"), image[:len(image)/2], make([]byte, 2<<20)} {
		answer := send(rig.Request{Key: told.Key, Body: notAnImage})
		rig.Equal(t, "a failure", fmt.Sprint(answer.Status, answer.JSON("success"), answer.Header["X-Idparse-Scans-Used"]), "200 false [0]")
	}
	for i := range told.Scans {
		request := rig.Request{Key: told.Key, Body: image}
		if i%2 == 0 {
			request.Body, request.Header = body.Bytes(), http.Header{"Content-Type": {form.FormDataContentType()}}
		}
		answer := send(request)
		rig.Equal(t, "used", answer.Header.Get("X-IDParse-Scans-Used"), fmt.Sprint(i+1))
		rig.Contains(t, "the label", answer.JSON("extractor").String(), "stand-in")
	}
	rig.Equal(t, "past the last scan", send(rig.Request{Key: told.Key, Body: image}).Code(), "quota_exhausted")
	page := send(rig.Request{Method: http.MethodGet, Path: strings.TrimPrefix(told.Dashboard, told.URL)})
	rig.Contains(t, "the dashboard", fmt.Sprint(page.Status, page.Header.Get("Content-Type")), "200", "text/html")

	running.end(t, syscall.SIGINT)
	rig.Equal(t, "what it logged", strings.TrimPrefix(running.Log(), printed), "")
}

func TestTryMetersAnotherBackendByItsRule(t *testing.T) {
	t.Parallel()
	backend := rig.NewBackend(t)
	running := startTry(t, "\n}\n", "--json", "--to", backend.Address+"/ocr?pages=4", "--success", `json("pages") > 1`, "--cost", `json("pages")`)
	told := running.tour(t)
	rig.Contains(t, "the first example", told.Examples[0].Command, told.URL+"/ocr?pages=4")
	for _, path := range []string{"/ocr?pages=4", "/ocr?pages=1"} {
		answer, err := rig.Send(rig.NewClient(t), told.URL, rig.Request{Key: told.Key, Path: path})
		rig.Must(t, err)
		rig.Equal(t, "used", answer.Header.Get("X-IDParse-Scans-Used"), "4")
	}

	n := rig.NewNode(t, site(t))
	free := rig.Address(t)
	invoke(n, "try", "--listen", strings.TrimPrefix(told.URL, "http://")).refused(t, "address already in use")
	invoke(n, "try", "--listen", "0.0.0.0:0").refused(t, "loopback")
	invoke(n, "try", "--listen", free, "--to", free).refused(t, "the same address")
	invoke(n, "try", "--listen", free, "--to", "ftp://"+backend.Address).refused(t, "--to takes")
	invoke(n, "try", "--listen", free, "--preset", "marker").refused(t, "--to")
	invoke(n, "try", "--listen", free, "--to", backend.Address, "--preset", "maker").refused(t, "maker")
	running.end(t, syscall.SIGHUP)
}
